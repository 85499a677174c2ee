// Package qkernels multiplies by quantized weights, on CUDA devices and CPUs.
//
// It loads the shared library that QKERNELS_LIBRARY names, or else libqkernels.so.1 from the
// loader's path. Goroutines may share everything here, but must not close what another is using,
// nor write a buffer that another is using.
package qkernels

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdint.h>

// Go cannot call a C function pointer. The library's calls take only integers and pointers, which
// x86-64 and AArch64 pass alike in registers, so one signature serves them all.
typedef uintptr_t word;
#define INVOKE(result, function, a) \
  ((result (*)(word, word, word, word, word, word, word, word))function)( \
      a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7])

typedef struct { word at[8]; } words;
static int32_t invoke_for_number(void *f, words a) { return INVOKE(int32_t, f, a.at); }
static const char *invoke_for_text(void *f, words a) { return INVOKE(const char *, f, a.at); }
*/
import "C"

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"unsafe"
)

type function struct {
	name    string
	address unsafe.Pointer
}

// declared holds every function of the header, which abi.go declares.
var declared []*function

func declare(name string) *function {
	f := &function{name: name}
	declared = append(declared, f)
	return f
}

const defaultStream = 0

var load = sync.OnceValue(func() error {
	path := os.Getenv("QKERNELS_LIBRARY")
	if path == "" {
		path = "libqkernels.so.1"
	}
	return open(path, declared)
})

// open loads a library for good, and finds the functions in it.
func open(path string, functions []*function) error {
	runtime.LockOSThread() // dlerror's text belongs to the thread
	defer runtime.UnlockOSThread()

	library := C.dlopen(cString(path), C.RTLD_NOW)
	if library == nil {
		return notLoaded(C.GoString(C.dlerror()))
	}
	find := func(f *function) error {
		if f.address = C.dlsym(library, cString(f.name)); f.address == nil {
			return notLoaded(C.GoString(C.dlerror()))
		}
		return nil
	}
	version := &function{name: "qk_version"} // first, since an older library lacks some functions
	if err := find(version); err != nil {
		return err
	}
	if major, minor, _ := partsOf(version.number()); major != _QK_VERSION_MAJOR || minor < _QK_VERSION_MINOR {
		return notLoaded(fmt.Sprintf("it is version %d.%d, but this package needs %d.%d",
			major, minor, _QK_VERSION_MAJOR, _QK_VERSION_MINOR))
	}
	for _, each := range functions {
		if err := find(each); err != nil {
			return err
		}
	}
	return nil
}

func notLoaded(reason string) error {
	return &Error{NotLoaded, "cannot load the qkernels library (" + reason +
		"); install it, or set QKERNELS_LIBRARY to the path of libqkernels.so.1"}
}

// Version tells the version of the library.
func Version() (major, minor, patch int, err error) {
	if err = load(); err == nil {
		major, minor, patch = partsOf(qk_version())
	}
	return
}

func partsOf(version int32) (major, minor, patch int) {
	number := int(version)
	return number / 10000, number / 100 % 100, number % 100
}

// call turns the function's status into an error. The directive keeps alive, and in place, what a
// pointer points to if it is converted to uintptr in the list of arguments.
//
//go:uintptrescapes
func (f *function) call(arguments ...uintptr) error {
	runtime.LockOSThread() // qk_last_error's text belongs to the thread
	defer runtime.UnlockOSThread()
	if status := f.number(arguments...); status != _QK_OK {
		return &Error{Status(status), qk_last_error()}
	}
	return nil
}

//go:uintptrescapes
func (f *function) number(arguments ...uintptr) int32 {
	return int32(C.invoke_for_number(f.address, words(arguments)))
}

//go:uintptrescapes
func (f *function) text(arguments ...uintptr) string {
	return C.GoString(C.invoke_for_text(f.address, words(arguments)))
}

func words(arguments []uintptr) (list C.words) {
	for i, argument := range arguments {
		list.at[i] = C.word(argument)
	}
	return list
}

// terminated gives a C string in Go's memory.
func terminated(text string) *byte { return &append([]byte(text), 0)[0] }

func cString(text string) *C.char { return (*C.char)(unsafe.Pointer(terminated(text))) }

func goString(text *byte) string { return C.GoString((*C.char)(unsafe.Pointer(text))) }

func sizeOf[T any]() uint32 {
	var value T
	return uint32(unsafe.Sizeof(value))
}
