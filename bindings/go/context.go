package qkernels

import (
	"fmt"
	"math"
	"sync/atomic"
	"time"
)

// Device is where a context runs. The zero value is Auto.
type Device struct{ kind, index int32 }

var (
	// Auto is the GPU if there is one, else the CPU. A GPU that cannot be used is an error.
	Auto = Device{kind: _QK_DEVICE_AUTO}
	// CPU is the host's processors.
	CPU = Device{kind: _QK_DEVICE_CPU}
)

// CUDA is the GPU of this ordinal.
func CUDA(index int) Device { return Device{_QK_DEVICE_CUDA, saturate(index)} }

func (d Device) String() string {
	switch d.kind {
	case _QK_DEVICE_CUDA:
		return fmt.Sprintf("cuda:%d", d.index)
	case _QK_DEVICE_CPU:
		return "cpu"
	}
	return "auto"
}

// saturate narrows a number so that one out of range is refused, not taken for another.
func saturate(number int) int32 { return int32(min(max(number, math.MinInt32), math.MaxInt32)) }

// Context is a device, on which weights and buffers are made. Those stay usable after Close.
type Context struct {
	Device Device // the one that was chosen, never Auto
	Name   string // of the hardware

	handle uintptr
	closed atomic.Bool
	users  atomic.Int64 // itself until it is closed, and its open weights and buffers
}

// NewContext opens a device, and loads the library if this is its first use.
func NewContext(device Device) (*Context, error) { return NewContextWith(device, Options{}) }

// Options say how a context works. The zero value is the default.
type Options struct {
	CPUThreads     int           // 0: one for each processor that the process may use
	CPUSpin        time.Duration // how long those stay awake for more work; 0: 200 µs; negative: not at all
	BatchInvariant bool          // the bits of a row of a product depend on neither m nor the other rows
}

// NewContextWith is NewContext with more choices.
func NewContextWith(device Device, chosen Options) (*Context, error) {
	if err := load(); err != nil {
		return nil, err
	}
	options := qk_context_options{
		struct_size: sizeOf[qk_context_options](), device_type: device.kind, device_index: device.index,
		cpu_threads: saturate(chosen.CPUThreads), cpu_spin_microseconds: chosen.CPUSpin.Microseconds()}
	if chosen.CPUSpin != 0 && chosen.CPUSpin < time.Microsecond {
		options.cpu_spin_microseconds = _QK_NO_SPIN
	}
	if chosen.BatchInvariant {
		options.flags = _QK_CONTEXT_BATCH_INVARIANT
	}
	var handle uintptr
	err := qk_create(&options, &handle)
	if err != nil {
		return nil, err
	}
	info := qk_context_info{struct_size: sizeOf[qk_context_info]()}
	if err := qk_get_context_info(handle, &info); err != nil {
		qk_destroy(handle)
		return nil, err
	}
	c := &Context{
		Device: Device{info.device_type, info.device_index}, Name: goString(info.device_name), handle: handle}
	c.users.Store(1)
	return c, nil
}

// Synchronize waits for the work enqueued so far, and reports a failure or a bad index in it.
func (c *Context) Synchronize() error {
	if err := c.requireOpen(); err != nil {
		return err
	}
	return qk_synchronize(c.handle, defaultStream)
}

// Close gives the device up, once the context's weights and buffers are closed too.
func (c *Context) Close() error {
	if c.closed.Swap(true) {
		return nil
	}
	return c.release()
}

func (c *Context) requireOpen() error {
	if c.closed.Load() {
		return invalid("the context is closed")
	}
	return nil
}

func (c *Context) retain() *Context {
	c.users.Add(1)
	return c
}

func (c *Context) release() error {
	if c.users.Add(-1) > 0 {
		return nil
	}
	return qk_destroy(c.handle)
}
