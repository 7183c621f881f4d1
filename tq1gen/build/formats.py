"""Which formats a build has kernels for."""

from tq1gen.build.folder import BuildFolder
from tq1gen.errors import InputError
from tq1gen.spec import Format, load_format
from tq1gen.spec.catalog import shipped


def type_id(format: Format) -> int:
    """The number that stands for the format in a kernel's name."""
    if format.type_id is not None:
        return format.type_id
    from gguf import GGMLQuantizationType

    if format.name.upper() not in GGMLQuantizationType.__members__:
        raise InputError(f"The gguf package does not know the type {format.name}. Give its spec a `type_id`.")
    return int(GGMLQuantizationType[format.name.upper()])


def formats_in(build: BuildFolder) -> list[str]:
    """The names of the shipped ones, by their ids. A build does not hold the specs of the user's own."""
    try:
        compiled = build.ternary_types()
    except InputError:  # it has no CUDA code; the caller says what else it lacks
        return []
    names = {type_id(load_format(name)): name for name in shipped(Format)}
    return [names[number] for number in sorted(compiled & names.keys())]
