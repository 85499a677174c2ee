package qkernels

import "fmt"

// Status is the kind of a failure. Test for one with errors.Is.
type Status int32

// All but NotLoaded are the statuses of the C interface.
const (
	NotLoaded         Status = -1                     // the library is missing, or is not one that this package can use
	InvalidArgument   Status = _QK_INVALID_ARGUMENT   // the call breaks a rule
	Unsupported       Status = _QK_UNSUPPORTED        // it makes sense, but this release or build cannot do it
	OutOfMemory       Status = _QK_OUT_OF_MEMORY      // on the host or the device
	DeviceUnavailable Status = _QK_DEVICE_UNAVAILABLE // no such device, no driver, an old driver or an old card
	CUDAError         Status = _QK_CUDA_ERROR         // CUDA failed, possibly in earlier work on the device
	InternalError     Status = _QK_INTERNAL_ERROR     // a fault in the library
	BadIndex          Status = _QK_BAD_INDEX          // a call met a bad index or offset
)

func (s Status) Error() string { return fmt.Sprintf("qkernels status %d", int32(s)) }

// Error is a refusal or a failure. Its message names the argument, the value and the rule.
type Error struct {
	Status  Status
	Message string
}

func (e *Error) Error() string { return e.Message }

// Unwrap gives the status.
func (e *Error) Unwrap() error { return e.Status }

func invalid(format string, values ...any) error {
	return &Error{InvalidArgument, fmt.Sprintf(format, values...)}
}

// The library takes bare pointers, so every length is checked on this side.
func requireLength(name string, length int, shape ...int) error {
	left := length // dividing cannot overflow, as multiplying could
	for _, side := range shape {
		if side == 0 && length == 0 {
			return nil
		}
		if side <= 0 || left%side != 0 {
			left = 0
		} else {
			left /= side
		}
	}
	if left != 1 {
		return invalid("%s has %d elements, but must have the shape %v", name, length, shape)
	}
	return nil
}

// rows tells how many rows of this width the length holds.
func rows(name string, length, width int) (int, error) {
	if width <= 0 || length%width != 0 {
		return 0, invalid("%s has %d elements, which is not a multiple of %d", name, length, width)
	}
	return length / width, nil
}
