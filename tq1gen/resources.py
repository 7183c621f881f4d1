"""Where the shipped specs, templates and test models are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
# A wheel holds them inside the package; a source checkout holds them beside it.
_ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent

MODELS = _ROOT / "models"
SPECS = _ROOT / "specs"
TEMPLATES = _ROOT / "templates"
