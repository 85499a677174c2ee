"""The ctypes declarations, as judged by a C compiler that has read the header."""

import ctypes
import os
import re
import subprocess
import tomllib
from pathlib import Path

import pytest

import qkernels
from qkernels import _abi

ROOT = Path(__file__).parents[3]
HEADER = re.sub(r"/\*.*?\*/", "", (ROOT / "include/qkernels.h").read_text(), flags=re.DOTALL)
STRUCTS = _abi.Struct.__subclasses__()
CONSTANTS = {
    **{name: value for name, value in vars(_abi).items() if name.isupper() and type(value) is int},
    **qkernels.Status.__members__,
}
SCALARS = {
    ctypes.c_char: "char",
    ctypes.c_double: "double",
    ctypes.c_int32: "int32_t",
    ctypes.c_uint32: "uint32_t",
    ctypes.c_int64: "int64_t",
    ctypes.c_uint64: "uint64_t",
}


def c_name(struct):
    return "qk" + re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), struct.__name__)


def spellings(kind):
    """The C types for which a ctypes type may stand."""
    if kind in SCALARS:
        return [SCALARS[kind]]
    if kind in STRUCTS:
        return [c_name(kind)]
    if kind is ctypes.c_char_p:
        return ["const char *"]
    if kind is ctypes.c_void_p:
        handles = ("qk_context", "qk_weights", "qk_embedding_table", "struct CUstream_st")
        targets = ("void", "float", "qk_fault", *handles)
    elif issubclass(kind, ctypes.Array):
        return [f"{SCALARS[kind._type_]}[{kind._length_}]"]
    else:
        targets = spellings(kind._type_)
    return [f"{target} {qualifier}*" for target in targets for qualifier in ("", "const ")]


def is_a(c_type, kind):
    return " || ".join(f"__builtin_types_compatible_p({c_type}, {s})" for s in spellings(kind))


def assert_in_c(conditions):
    source = "#include <stddef.h>\n#include <qkernels.h>\n" + "".join(
        f'_Static_assert({condition}, "{label}");\n' for label, condition in conditions
    )
    command = [*os.environ.get("CC", "cc").split(), "-fsyntax-only", "-I", ROOT / "include"]
    compiler = subprocess.run([*command, "-xc", "-"], input=source, capture_output=True, text=True)
    assert compiler.returncode == 0, compiler.stderr


def test_every_struct_and_constant_of_the_header_is_declared():
    assert set(map(c_name, STRUCTS)) == set(re.findall(r"typedef struct (\w+) \{", HEADER))
    assert set(re.findall(r"\bQK_(\w+) =", HEADER)) <= CONSTANTS.keys()


def test_constants_have_the_headers_values():
    assert_in_c((name, f"QK_{name} == {int(value)}") for name, value in CONSTANTS.items())


def test_fields_have_the_headers_types_and_offsets():
    conditions = []
    for struct in STRUCTS:
        name = c_name(struct)
        conditions.append((name, f"sizeof({name}) == {ctypes.sizeof(struct)}"))
        for field, kind in struct._fields_:
            label, offset = f"{name}.{field}", getattr(struct, field).offset
            conditions.append((label, f"offsetof({name}, {field}) == {offset}"))
            conditions.append((label, is_a(f"__typeof__((({name} *)0)->{field})", kind)))
    assert_in_c(conditions)


def test_functions_have_the_headers_signatures():
    conditions = []
    for name, kinds in _abi.FUNCTIONS.items():
        result, parameters = re.search(rf"QK_API ([\w *]+?){name}\(([^)]*)\)", HEADER).groups()
        declared = [] if parameters == "void" else parameters.split(",")
        c_types = [result, *(re.sub(r"\w+$", "", parameter) for parameter in declared)]
        conditions += [(name, is_a(*pair)) for pair in zip(c_types, kinds, strict=True)]
    assert_in_c(conditions)


def test_the_compiler_notices_a_wrong_type():
    with pytest.raises(AssertionError, match="too wide"):
        assert_in_c([("too wide", is_a("qk_dtype", ctypes.c_int64))])


def test_the_package_has_the_librarys_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert qkernels.__version__ == project["version"]
