import os
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
DATA = CHECKOUT / "tests" / "data"
MODELS = CHECKOUT / "assets" / "models"
# One scene of LM-O with its models. Its licence keeps it out of this repository.
LMO = Path(os.environ.get("GROUNDTRACE_LMO") or CHECKOUT.parent / "shared" / "data" / "lmo")
