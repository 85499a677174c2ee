"""Writes the Python, Rust and Go declarations of include/qkernels.h.

Run `python bindings/generate.py` after changing the header, and commit what it writes.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pycparser import CParser, c_ast

BINDINGS = Path(__file__).parent
HEADER = BINDINGS.parent / "include/qkernels.h"
NOTICE = "Code generated from qkernels.h by bindings/generate.py. DO NOT EDIT."

# Each scalar of C, in ctypes, Rust and Go.
SCALARS = {
    "char": ("c_char", "c_char", "byte"),
    "float": ("c_float", "f32", "float32"),
    "double": ("c_double", "f64", "float64"),
    **{f"int{bits}_t": (f"c_int{bits}", f"i{bits}", f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"uint{bits}_t": (f"c_uint{bits}", f"u{bits}", f"uint{bits}") for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class Pointer:
    target: "Type"
    const: bool


@dataclass(frozen=True)
class Array:
    element: "Type"
    length: int


Type = str | Pointer | Array  # a string is "void", a scalar, a struct or a handle
Members = dict[str, Type]


@dataclass(frozen=True)
class Function:
    parameters: Members
    result: Type
    gives_status: bool


@dataclass
class Header:
    constants: dict[str, tuple[str, int]] = field(default_factory=dict)  # type and value
    handles: list[str] = field(default_factory=list)
    aliases: Members = field(default_factory=dict)
    structs: dict[str, Members] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)

    def is_address(self, kind: Type) -> bool:
        """Whether a pointer is only passed along: a handle, or what may be device memory."""
        match kind:
            case Pointer(target, const) if target in SCALARS and target != "char":
                return const or target == "float"  # the rest are results
            case Pointer(target):
                return target == "void" or target in self.handles
        return False


# ---- Reading -----------------------------------------------------------------------------------


def read_header(text: str) -> Header:
    header = Header()
    for name, value in re.findall(r"^#define (QK_\w+) (\d+)$", text, flags=re.MULTILINE):
        header.constants[name] = "int32_t", int(value)
    # A flag has the type of the field whose comment names its family.
    flag_fields = re.findall(r"(uint\d+_t) \w+; +/\* (QK_\w+_)\* \*/", text)
    # pycparser takes preprocessed C, without GCC's extensions.
    text = re.sub(r"/\*.*?\*/|#ifdef __cplusplus.*?#endif", "", text, flags=re.DOTALL)
    text = re.sub(r"^#.*|\bQK_API\b", "", text, flags=re.MULTILINE)
    stdint = "".join(f"typedef int {name};" for name in SCALARS if name.endswith("_t"))

    previous = None
    for node in CParser().parse(stdint + text).ext:
        match node:
            case c_ast.Typedef(name=name) if name in SCALARS:
                pass
            case c_ast.Typedef(type=c_ast.TypeDecl(type=c_ast.Struct(decls=None))):
                header.handles.append(node.name)
            case c_ast.Typedef(type=c_ast.TypeDecl(type=c_ast.Struct(decls=fields))):
                header.structs[node.name] = _members(fields, header)
            case c_ast.Typedef():
                header.aliases[node.name] = _type(node.type, header)
            case c_ast.Decl(type=c_ast.Enum(values=values)):
                for each in values.enumerators:
                    # An enum follows the typedef for its values. Others hold flags or sizes.
                    flags = (kind for kind, family in flag_fields if each.name.startswith(family))
                    kind = header.aliases.get(previous or "") or next(flags, "int64_t")
                    header.constants[each.name] = str(kind), _number(each.value)
            case c_ast.Decl(type=c_ast.FuncDecl(args=arguments, type=result)):
                header.functions[node.name] = Function(
                    _members(arguments.params, header),
                    _type(result, header),
                    gives_status=getattr(result.type, "names", []) == ["qk_status"],
                )
            case _:
                raise ValueError(f"cannot translate {node}")
        previous = node.name
    return header


def _members(nodes: Sequence[Any], header: Header) -> Members:
    return {node.name: _type(node.type, header) for node in nodes if node.name}


def _type(node: Any, header: Header) -> Type:
    match node:
        case c_ast.PtrDecl(type=c_ast.FuncDecl()):  # the bindings only pass its address
            return Pointer("void", const=True)
        case c_ast.PtrDecl(type=target):
            return Pointer(_type(target, header), "const" in target.quals)
        case c_ast.ArrayDecl(type=element, dim=length):
            return Array(_type(element, header), _number(length))
        case c_ast.TypeDecl(type=c_ast.IdentifierType(names=[name])):
            return header.aliases.get(name, name)
        case c_ast.TypeDecl(type=c_ast.Struct(decls=None)):  # CUDA's stream
            return "void"
    raise ValueError(f"cannot translate the type {node}")


def _number(node: Any) -> int:
    return -_number(node.expr) if getattr(node, "op", "") == "-" else int(node.value, 0)


# ---- Python ------------------------------------------------------------------------------------


def python(header: Header) -> Iterator[str]:
    def spell(kind: Type) -> str:
        match kind:
            case _ if header.is_address(kind):
                return "c.c_void_p"
            case Pointer("char"):
                return "c.c_char_p"
            case Pointer(target):
                return f"c.POINTER({spell(target)})"
            case Array(element, length):
                return f"{spell(element)} * {length}"
        if kind in SCALARS:
            return f"c.{SCALARS[kind][0]}"
        return kind.removeprefix("qk_").title().replace("_", "")

    yield f"# {NOTICE}\n\nimport ctypes as c\nfrom typing import Any\n"
    for name, (_, value) in header.constants.items():
        yield f"{name.removeprefix('QK_')} = {value}"
    yield '''

class Struct(c.Structure):
    """Supplies the struct_size with which every struct begins."""

    def __init__(self, *values: object, **fields: object) -> None:
        super().__init__(c.sizeof(self), *values, **fields)
'''
    for name, fields in header.structs.items():
        yield f"\nclass {spell(name)}(Struct):\n    _fields_ = ("
        yield from (f'        ("{each}", {spell(kind)}),' for each, kind in fields.items())
        yield "    )\n"
    yield "\n# Each function's result, then its parameters."
    yield "FUNCTIONS: dict[str, list[Any]] = {"
    for name, function in header.functions.items():
        kinds = [spell(kind) for kind in (function.result, *function.parameters.values())]
        line = f'    "{name}": [{", ".join(kinds)}],'
        if len(line) > 100:  # as ruff would break it
            line = "\n".join(
                [f'    "{name}": [', *(f"        {kind}," for kind in kinds), "    ],"]
            )
        yield line
    yield "}"


# ---- Rust --------------------------------------------------------------------------------------


def rust(header: Header) -> Iterator[str]:
    """The macros are in sys.rs."""

    def spell(kind: Type) -> str:
        match kind:
            case Pointer(target, const):
                return f"*{'const' if const else 'mut'} {spell(target)}"
            case Array(element, length):
                return f"[{spell(element)}; {length}]"
        return SCALARS[kind][1] if kind in SCALARS else "c_void" if kind == "void" else kind

    def declare(members: Members) -> list[str]:
        return [f"{name}: {spell(kind)}" for name, kind in members.items()]

    yield f"// {NOTICE}\n"
    for name, (kind, value) in header.constants.items():
        yield f"pub const {name}: {spell(kind)} = {value};"
    yield ""
    for name, target in (dict.fromkeys(header.handles, "void") | header.aliases).items():
        yield f"pub type {name} = {spell(target)};"
    yield "\nsized_structs! {"
    for name, fields in header.structs.items():
        yield f"    {name} {{"
        yield from (f"        {line}," for line in declare(fields))
        yield "    }"
    yield "}\n\nfunctions! {"
    for name, function in header.functions.items():
        yield f"    {name}({', '.join(declare(function.parameters))}) -> {spell(function.result)};"
    yield "}"


# ---- Go ----------------------------------------------------------------------------------------


def go(header: Header) -> Iterator[str]:
    """An address is an integer, so that the collector never looks at it. See also library.go."""

    def spell(kind: Type) -> str:
        match kind:
            case _ if header.is_address(kind):
                return "uintptr"
            case Pointer(target):
                return f"*{spell(target)}"
            case Array(element, length):
                return f"[{length}]{spell(element)}"
        return SCALARS[kind][2] if kind in SCALARS else kind

    def word(name: str, kind: str) -> str:
        if kind.startswith("*"):
            return f"uintptr(unsafe.Pointer({name}))"
        return name if kind == "uintptr" else f"uintptr({name})"

    def columns(rows: dict[str, str]) -> Iterator[str]:
        width = max(map(len, rows))
        return (f"\t{left:{width}} {right}" for left, right in rows.items())

    yield f'// {NOTICE}\n\npackage qkernels\n\nimport "unsafe"\n\nconst ('
    yield from columns({f"_{name}": f"= {value}" for name, (_, value) in header.constants.items()})
    yield ")"
    for name, fields in header.structs.items():
        yield f"\ntype {name} struct {{"
        yield from columns({each: spell(kind) for each, kind in fields.items()})
        yield "}"
    for name, function in header.functions.items():
        kinds = {each: spell(kind) for each, kind in function.parameters.items()}
        if len(kinds) > 8 or any(kind.startswith(("float", "qk_")) for kind in kinds.values()):
            raise ValueError(f"{name} must take at most 8 integers or pointers, for Go to call it")
        results = {"int32": ("int32", "number"), "*byte": ("string", "text")}
        result, how = (
            ("error", "call") if function.gives_status else results[spell(function.result)]
        )
        yield f'\nvar _{name} = declare("{name}")\n'
        yield f"func {name}({', '.join(map(' '.join, kinds.items()))}) {result} {{"
        yield f"\treturn _{name}.{how}({', '.join(word(*each) for each in kinds.items())})\n}}"


def generate() -> dict[Path, str]:
    """Each generated file, with the text that it should have."""
    header = read_header(HEADER.read_text(encoding="utf-8"))
    writers = {"python/qkernels/_abi.py": python, "rust/src/abi.rs": rust, "go/abi.go": go}
    return {BINDINGS / path: "\n".join(write(header)) + "\n" for path, write in writers.items()}


if __name__ == "__main__":
    for path, text in generate().items():
        path.write_text(text, encoding="utf-8")
