"""The pinned tree, patch files, and the series in a user's checkout."""

from tq1gen.commit.checkout import Checkout, SeriesReport
from tq1gen.commit.pin import clone_pin, pinned_tree
from tq1gen.commit.record import read_record

__all__ = ["Checkout", "SeriesReport", "clone_pin", "pinned_tree", "read_record"]
