"""Python imports this at start, from the PYTHONPATH that `ongpu run` sets. It then steps aside for the user's own."""

import os
import sys

if sys.hexversion >= 0x3060000:
    __import__("_ongpu_caps")
else:
    sys.meta_path.insert(0, __import__("_ongpu_tensorflow_caps").OldFinder())

here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [path for path in sys.path if os.path.abspath(path) != here]
ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    sys.modules["sitecustomize"] = ours
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
