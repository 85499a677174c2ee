package qkernels

import "unsafe"

// The part of qkernels.h that this package uses. The tests compare it with the header.
// An address that may be in a GPU's memory is an integer, so the collector never looks at it.

const (
	versionMajor = 1
	versionMinor = 0

	deviceAuto = 0
	deviceCPU  = 1
	deviceCUDA = 2

	typeFloat16  = 1
	typeBFloat16 = 2
	typeFloat32  = 3
	typeUint8    = 4
	typeInt8     = 5
	typeInt32    = 6
	typeInt64    = 7

	gemmTransposed = 1
)

type contextOptions struct {
	structSize  uint32
	deviceType  int32
	deviceIndex int32
	cpuThreads  int32
	flags       uint64
	cublasMinM  int64
}

type contextInfo struct {
	structSize  uint32
	deviceType  int32
	deviceIndex int32
	processors  int32
	deviceName  unsafe.Pointer
}

type tensor struct {
	structSize uint32
	dtype      int32
	name       unsafe.Pointer
	data       uintptr
	rank       int64
	shape      [4]int64
	strides    [4]int64
}

type part struct {
	structSize  uint32
	tensorCount int32
	tensors     *tensor
	firstRow    int64
	rowCount    int64
	firstColumn int64
	columnCount int64
}

type packArgs struct {
	structSize    uint32
	layout        int32
	parts         *part
	partCount     int32
	bits          int32
	groupSize     int64
	block         uintptr
	blockSize     int64
	blockFlags    uint64
	zeroRule      int32
	codebook      int32
	residualScale float64
}

type quantizeArgs struct {
	structSize uint32
	bits       int32
	weight     *tensor
	groupSize  int64
	asymmetric int32
	scaleType  int32
	block      uintptr
	blockSize  int64
	blockFlags uint64
	codebook   int32
	seed       uint32
}

type weightsFormat struct {
	structSize uint32
	bits       int32
	n          int64
	k          int64
	groupSize  int64
}

type gemmArgs struct {
	structSize    uint32
	xType         int32
	yType         int32
	biasType      int32
	m             int64
	x             uintptr
	xStride       int64
	y             uintptr
	yStride       int64
	bias          uintptr
	addend        uintptr
	addendStride  int64
	workspace     uintptr
	workspaceSize int64
	flags         uint64
}

func sizeOf[T any]() uint32 {
	var value T
	return uint32(unsafe.Sizeof(value))
}
