"""Which formats a build has kernels for."""

from tq1gen.build.folder import BuildFolder
from tq1gen.errors import InputError
from tq1gen.spec import Format
from tq1gen.spec.catalog import shipped


def formats_in(build: BuildFolder) -> list[str]:
    """The names of the shipped ones. A build does not hold the specs of the user's own."""
    try:
        return [name for name in build.series_formats if name in shipped(Format)]
    except InputError:  # it has no code of the backend; the caller says what else it lacks
        return []
