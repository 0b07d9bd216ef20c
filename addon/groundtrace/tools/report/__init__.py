"""`report`: one self-contained HTML page on a dump, a BOP dataset or a track sample."""
