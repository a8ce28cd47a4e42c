"""The tables of signatures and the constants agree with NVIDIA's headers and libraries."""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from jtvm.backends.cuda import driver, libraries, nccl_api
from jtvm.backends.cuda.relay import cublas_api, cudnn_api
from tests.cuda.stand_in.building import include_folder

BINDINGS = {
    "driver": (driver, "cuda.h"),
    "cublas": (cublas_api, "cublas_v2.h"),
    "cudnn": (cudnn_api, "cudnn.h"),
    "nccl": (nccl_api, "nccl.h"),
}
# Prints a type as a `*` for each level of pointer, and then a letter and a size.
PRINTER = """
#include <cstdio>
#include <type_traits>

template <class T, class = void> constexpr bool is_complete_class = false;
template <class T>
constexpr bool is_complete_class<T, decltype(void(sizeof(T)))> = std::is_class_v<T>;

template <class T> void print_type() {
  if constexpr (std::is_pointer_v<T>) {
    printf("*");
    print_type<std::remove_cv_t<std::remove_pointer_t<T>>>();
  } else if constexpr (std::is_void_v<T>) printf("void ");
  else if constexpr (is_complete_class<T>) printf("struct%zu ", sizeof(T));
  else if constexpr (std::is_class_v<T>) printf("struct ");
  else if constexpr (std::is_same_v<T, char>) printf("char ");
  else if constexpr (std::is_floating_point_v<T>) printf("f%zu ", sizeof(T));
  else printf("%c%zu ", std::is_unsigned_v<T> ? 'u' : 'i', sizeof(T));
}

template <class R, class... P> void print_function(const char* name, R (**)(P...)) {
  printf("%s ", name);
  print_type<R>();
  (print_type<P>(), ...);
  printf("\\n");
}

#define QUOTED(name) #name
#define FUNCTION(name) print_function(QUOTED(name), (decltype(&name)*)nullptr);
#define CONSTANT(name) printf(#name " %lld\\n", (long long)name);
"""


def signatures_of(module):
    """Each with its result first."""
    checked = {name: [ctypes.c_int, *parameters] for name, parameters in module.CHECKED.items()}
    return checked | module.UNCHECKED


def constants_of(module):
    pattern = r"CU(DA|BLAS|DNN)?_|NCCL_|nccl[A-Z]"
    return {name: x for name, x in vars(module).items() if re.match(pattern, name)}


def pattern_for(kind):
    """Of the printed types that a type of ctypes may stand for."""
    if kind is None:
        return "void"
    if issubclass(kind, ctypes._Pointer):
        return r"\*" + pattern_for(kind._type_)
    if issubclass(kind, ctypes.Structure):
        return f"struct{ctypes.sizeof(kind)}"
    if kind in (ctypes.c_void_p, ctypes.c_char_p):
        return r"\*.+" if kind is ctypes.c_void_p else r"\*(char|void)"
    letter = "f" if kind._type_ in "fd" else "u" if kind._type_.isupper() else "i"
    return f"{letter}{ctypes.sizeof(kind)}"


def agree(kinds, printed):
    patterns = map(pattern_for, kinds)
    return len(kinds) == len(printed) and all(map(re.fullmatch, patterns, printed))


@pytest.fixture(scope="module", params=BINDINGS)
def declared(request, tmp_path_factory):
    """A module of bindings, and what its header says of each name in it."""
    module, header = BINDINGS[request.param]
    folders = [
        include_folder(name) for name in (header, "cuda_runtime_api.h", "crt/host_defines.h")
    ]
    if not shutil.which("g++") or not all(folders):
        pytest.skip("this needs g++, and the headers of the `test` extra")
    # A program names a function without its version, and the header's macros choose one.
    lines = [f"FUNCTION({re.sub(r'_v[0-9]+', '', name)})" for name in signatures_of(module)]
    lines += [f"CONSTANT({name})" for name in constants_of(module)]
    source = f"#include <{header}>\n{PRINTER}\nint main() {{ {' '.join(lines)} }}"
    program = tmp_path_factory.mktemp("bindings") / "declared"
    includes = [f"-I{folder}{below}" for folder in folders for below in ("", "/cccl")]
    command = ["g++", "-std=c++17", "-w", *includes, "-x", "c++", "-", "-o", program]
    subprocess.run(command, input=source, text=True, check=True)
    printed = subprocess.run([program], capture_output=True, text=True, check=True).stdout
    return module, {name: rest for name, *rest in map(str.split, printed.splitlines())}


def test_signatures_are_the_headers(declared):
    module, header = declared
    signatures = signatures_of(module)
    assert signatures.keys() - header.keys() == set(), "the header chooses other versions"
    assert {x: header[x] for x, kinds in signatures.items() if not agree(kinds, header[x])} == {}


def test_constants_are_the_headers(declared):
    module, header = declared
    constants = constants_of(module)
    assert constants
    assert constants == {name: int(*header[name]) for name in constants}


@pytest.mark.parametrize(
    ("kinds", "printed"),
    [
        ([ctypes.c_int], ["i8"]),
        ([ctypes.c_int], ["f4"]),
        ([ctypes.c_int], ["i4", "i4"]),
        ([ctypes.c_void_p], ["u8"]),
        ([nccl_api.UniqueId], ["struct64"]),
        ([ctypes.c_uint64], ["*void"]),
        ([ctypes.POINTER(ctypes.c_int)], ["*i8"]),
        ([ctypes.POINTER(ctypes.c_void_p)], ["*struct"]),
    ],
)
def test_a_wrong_signature_would_be_seen(kinds, printed):
    assert not agree(kinds, printed)


def missing_from(library, module):
    return [name for name in signatures_of(module) if not hasattr(library, name)]


def real_library(name):
    try:
        return libraries.shared_object(name)
    except libraries.MissingError as error:
        stub = Path("/usr/local/cuda/lib64/stubs/libcuda.so")
        if name == libraries.DRIVER and stub.exists():
            return ctypes.CDLL(stub)
        pytest.skip(str(error))


@pytest.mark.parametrize("name", BINDINGS)
def test_the_real_library_has_every_function(name):
    assert missing_from(real_library(name), BINDINGS[name][0]) == []


@pytest.mark.parametrize("name", BINDINGS)
def test_the_stand_in_has_every_function(stand_in, name):
    assert missing_from(libraries.shared_object(name), BINDINGS[name][0]) == []


def test_the_back_end_uses_only_what_is_checked_here():
    known = set()
    for module, _ in BINDINGS.values():
        known |= {*signatures_of(module), *constants_of(module)}
    sources = "".join(path.read_text() for path in Path(driver.__file__).parent.rglob("*.py"))
    functions = re.findall(r"\.(cu(?:blas|dnn)?[A-Z]\w+)", sources)
    constants = re.findall(r"(?:^|api\.)(CU(?:DA|BLAS|DNN)?_\w+)", sources, re.MULTILINE)
    assert {*functions, *constants} - known == set()


def test_cudnn_is_found_though_the_pathfinder_does_not_know_it(monkeypatch):
    expected = real_library("cudnn").cudnnGetVersion()
    from cuda import pathfinder

    def unknown(name):
        raise pathfinder.DynamicLibNotFoundError(f"Unknown library name: {name}")

    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", unknown)
    assert libraries.shared_object("cudnn").cudnnGetVersion() == expected
    with pytest.raises(libraries.MissingError, match="cusparse cannot be loaded"):
        libraries.path_of("cusparse")
