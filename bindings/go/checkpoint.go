package qkernels

import (
	"errors"
	"runtime"
	"slices"
	"strings"
	"unsafe"
)

// Checkpoint is a model's settings and tensors, mapped from the files of a Hugging Face folder,
// which must not be written while it is open. docs/checkpoints.md says which folders are read.
type Checkpoint struct {
	Config   string   // the text of config.json, for encoding/json
	Warnings []string // what the reader had doubts about; show them
	Entries  []Entry  // in the order of their names

	handle uintptr // 0 once closed
}

// Entry is a layer or a tensor of a checkpoint.
type Entry struct {
	Name       string     // a layer has its module's name, and a tensor its own
	IsLayer    bool       // a quantized layer, for Checkpoint.Pack, or else for ReadTensor
	TypeName   string     // a tensor's type, such as "bfloat16", or a layer's scheme, for people to read
	Shape      []int      // a layer's is [N, K]
	XPrecision XPrecision // what the config asks of a layer's x, to be given to its products
}

// OpenCheckpoint maps a folder's tensors, and checks them against its configs. The path may also be
// a GGUF file, whose metadata is then the Config.
func OpenCheckpoint(path string) (*Checkpoint, error) {
	return OpenCheckpointWith(path, CheckpointOptions{})
}

// CheckpointOptions say how a checkpoint is read. The zero value is the default.
type CheckpointOptions struct {
	Strict        bool   // what would be a warning is refused
	Config        string // the text of config.json, or of its quantization_config, in place of the folder's
	IgnoreAdapter bool   // opens the base model of a folder that also holds an adapter, which is otherwise refused
}

// OpenCheckpointWith is OpenCheckpoint with more choices.
func OpenCheckpointWith(path string, chosen CheckpointOptions) (*Checkpoint, error) {
	if err := errors.Join(load(), requireNoNUL(path)); err != nil {
		return nil, err
	}
	var pins runtime.Pinner
	defer pins.Unpin()
	options := qk_checkpoint_options{struct_size: sizeOf[qk_checkpoint_options]()}
	if chosen.Strict {
		options.strict = 1
	}
	if chosen.IgnoreAdapter {
		options.flags = _QK_CHECKPOINT_IGNORE_ADAPTER
	}
	if chosen.Config != "" {
		options.config, options.config_size = terminated(chosen.Config), int64(len(chosen.Config))
		pins.Pin(options.config)
	}
	var handle uintptr
	if err := qk_open_checkpoint(terminated(path), &options, &handle); err != nil {
		return nil, err
	}
	k := &Checkpoint{handle: handle}
	if err := k.list(); err != nil {
		return nil, errors.Join(err, k.Close())
	}
	return k, nil
}

func (k *Checkpoint) list() error {
	info := qk_checkpoint_info{struct_size: sizeOf[qk_checkpoint_info]()}
	if err := qk_get_checkpoint_info(k.handle, &info); err != nil {
		return err
	}
	k.Config = goString(info.config)
	for _, warning := range unsafe.Slice(info.warnings, info.warning_count) {
		k.Warnings = append(k.Warnings, goString(warning))
	}
	for index := range info.entry_count {
		told := qk_entry{struct_size: sizeOf[qk_entry]()}
		if err := qk_get_entry(k.handle, index, &told); err != nil {
			return err
		}
		if told.kind != _QK_ENTRY_LAYER && told.kind != _QK_ENTRY_TENSOR {
			continue
		}
		entry := Entry{Name: goString(told.name), IsLayer: told.kind == _QK_ENTRY_LAYER,
			TypeName: goString(told.type_name), XPrecision: XPrecision(told.x_precision)}
		for _, side := range foreign[int64](told.shape, told.rank) {
			entry.Shape = append(entry.Shape, int(side))
		}
		k.Entries = append(k.Entries, entry)
	}
	return nil
}

// Pack packs one quantized layer, or several stacked by rows. The weights stay usable after Close.
func (k *Checkpoint) Pack(c *Context, layers ...string) (*Weights, error) {
	return k.stack(c, 0, layers...)
}

// PackGated packs an MLP's gate and its up projection, for GemmFused.
func (k *Checkpoint) PackGated(c *Context, gate, up string) (*Weights, error) {
	return k.stack(c, _QK_WEIGHTS_GATED, gate, up)
}

func (k *Checkpoint) stack(c *Context, flags uint64, layers ...string) (*Weights, error) {
	d := descriptions{checkpoint: k}
	defer d.release()
	return d.pack(c, d.layers(flags, layers...))
}

// descriptions gives the arguments that pack layers, which are good until release.
type descriptions struct {
	inputs
	checkpoint *Checkpoint
	inUse      []*byte
}

// layers gives nil once there is a fault.
func (d *descriptions) layers(flags uint64, layers ...string) *qk_pack_args {
	if d.err == nil {
		d.err = d.checkpoint.requireUsable(layers...)
	}
	if d.err == nil && len(layers) == 0 {
		d.err = invalid("there are no layers")
	}
	if d.err != nil {
		return nil
	}
	names, parts := make([]*byte, len(layers)), make([]qk_part, len(layers))
	d.pins.Pin(&parts[0])
	for i, layer := range layers {
		names[i], parts[i].struct_size = terminated(layer), sizeOf[qk_part]()
		d.pins.Pin(names[i])
	}
	args := &qk_pack_args{struct_size: sizeOf[qk_pack_args]()}
	d.pins.Pin(args)
	if d.err = qk_describe_layers(d.checkpoint.handle, &names[0], saturate(len(layers)), &parts[0], args); d.err != nil {
		return nil
	}
	d.inUse = append(d.inUse, names...)
	args.flags |= flags
	return args
}

func (d *descriptions) release() {
	for _, name := range d.inUse {
		qk_release_entry(d.checkpoint.handle, name)
	}
	d.pins.Unpin()
}

// ReadTensor copies a tensor that is no layer's, such as a bias. T must be its type.
func ReadTensor[T Element](k *Checkpoint, name string) ([]T, error) {
	if err := k.requireUsable(name); err != nil {
		return nil, err
	}
	entry := qk_entry{struct_size: sizeOf[qk_entry]()}
	if err := qk_find_entry(k.handle, terminated(name), &entry); err != nil {
		return nil, err
	}
	if entry.kind == _QK_ENTRY_TENSOR {
		if entry.dtype != typeOf[T]() {
			return nil, invalid("%s is %s, and not %T", name, goString(entry.type_name), T(0))
		}
		if entry.size == 0 {
			return nil, nil
		}
	}
	view := qk_tensor{struct_size: sizeOf[qk_tensor]()}
	if err := qk_describe_tensor(k.handle, terminated(name), &view); err != nil {
		return nil, err
	}
	defer qk_release_entry(k.handle, terminated(name))
	return slices.Clone(foreign[T](view.data, entry.size/int64(sizeOf[T]()))), nil
}

// Close unmaps the files.
func (k *Checkpoint) Close() error {
	handle := k.handle
	if handle == 0 {
		return nil
	}
	k.handle = 0
	return qk_close_checkpoint(handle)
}

func (k *Checkpoint) requireUsable(names ...string) error {
	if k.handle == 0 {
		return invalid("the checkpoint is closed")
	}
	return requireNoNUL(names...)
}

// C would take the part before the NUL for the whole.
func requireNoNUL(names ...string) error {
	for _, name := range names {
		if strings.ContainsRune(name, 0) {
			return invalid("%q contains a NUL", name)
		}
	}
	return nil
}

// foreign views an array in the library's memory.
func foreign[T any](address uintptr, length int64) []T {
	return unsafe.Slice(*(**T)(unsafe.Pointer(&address)), length)
}
