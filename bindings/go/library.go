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
static int32_t invoke(void *function, word a, word b, word c, word d, word e) {
  return ((int32_t (*)(word, word, word, word, word))function)(a, b, c, d, e);
}

static const char *invoke_for_text(void *function) { return ((const char *(*)(void))function)(); }
*/
import "C"

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"unsafe"
)

type function struct{ address unsafe.Pointer }

var qk struct {
	version, lastError                           function
	create, destroy, getContextInfo              function
	allocate, free, copy, synchronize            function
	packWeights, quantizeWeights, destroyWeights function
	getWeightsFormat, dequantize, gemm           function
}

const defaultStream = 0

var load = sync.OnceValue(func() error {
	path := os.Getenv("QKERNELS_LIBRARY")
	if path == "" {
		path = "libqkernels.so.1"
	}
	return open(path, map[string]*function{
		"qk_version": &qk.version, "qk_last_error": &qk.lastError,
		"qk_create": &qk.create, "qk_destroy": &qk.destroy,
		"qk_get_context_info": &qk.getContextInfo,
		"qk_allocate":         &qk.allocate, "qk_free": &qk.free,
		"qk_copy": &qk.copy, "qk_synchronize": &qk.synchronize,
		"qk_pack_weights": &qk.packWeights, "qk_quantize_weights": &qk.quantizeWeights,
		"qk_destroy_weights": &qk.destroyWeights, "qk_get_weights_format": &qk.getWeightsFormat,
		"qk_dequantize": &qk.dequantize, "qk_gemm": &qk.gemm,
	})
})

// open loads a library for good, and finds the functions in it.
func open(path string, functions map[string]*function) error {
	runtime.LockOSThread() // dlerror's text belongs to the thread
	defer runtime.UnlockOSThread()

	library := C.dlopen((*C.char)(terminated(path)), C.RTLD_NOW)
	if library == nil {
		return notLoaded(C.GoString(C.dlerror()))
	}
	for name, each := range functions {
		if each.address = C.dlsym(library, (*C.char)(terminated(name))); each.address == nil {
			return notLoaded(C.GoString(C.dlerror()))
		}
	}
	if major, minor, _ := loadedVersion(); major != versionMajor || minor < versionMinor {
		return notLoaded(fmt.Sprintf("it is version %d.%d, but this package needs %d.%d",
			major, minor, versionMajor, versionMinor))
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
		major, minor, patch = loadedVersion()
	}
	return
}

func loadedVersion() (major, minor, patch int) {
	number := int(C.invoke(qk.version.address, 0, 0, 0, 0, 0))
	return number / 10000, number / 100 % 100, number % 100
}

// call turns the function's status into an error. The directive keeps alive, and in place, what a
// pointer points to if it is converted to uintptr in the list of arguments.
//
//go:uintptrescapes
func (f function) call(arguments ...uintptr) error {
	var a [5]C.word
	for i, argument := range arguments {
		a[i] = C.word(argument)
	}
	runtime.LockOSThread() // qk_last_error's text belongs to the thread
	defer runtime.UnlockOSThread()
	if status := C.invoke(f.address, a[0], a[1], a[2], a[3], a[4]); status != 0 {
		return &Error{Status(status), C.GoString(C.invoke_for_text(qk.lastError.address))}
	}
	return nil
}

// terminated gives a C string in Go's memory.
func terminated(text string) unsafe.Pointer { return unsafe.Pointer(&append([]byte(text), 0)[0]) }

func goString(text unsafe.Pointer) string { return C.GoString((*C.char)(text)) }
