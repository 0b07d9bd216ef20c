"""The script of a worker, and of a Blender that a worker starts.

After `--` come the module that serves, and the folders of Blender's wheels.
"""

import importlib
import sys
from pathlib import Path

if __name__ == "__main__":
    module, *wheels = sys.argv[sys.argv.index("--") + 1 :]
    package = Path(__file__).absolute().parents[3]
    # After the standard library, which a neighbouring extension must not hide, and before any installed copy.
    installed = next((k for k, entry in enumerate(sys.path) if entry.endswith("-packages")), len(sys.path))
    sys.path[installed:installed] = [*wheels, str(package.parent)]
    importlib.import_module(f"{package.name}.frontends.blender.worker.{module}").main()
