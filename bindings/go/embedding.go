package qkernels

import (
	"errors"
	"runtime"
)

// RowLayout is where a row of a table keeps its scale and its bias.
type RowLayout int32

// docs/embeddings.md draws them.
const (
	RowsFused RowLayout = _QK_ROWS_FUSED // PyTorch's: after the codes
	RowsTBE   RowLayout = _QK_ROWS_TBE   // FBGEMM's table-batched inference: before the codes, which padding may follow
)

// TableFormat is the shape and the coding of a table.
type TableFormat struct {
	Rows, Dim int
	Bits      int // 2, 4 or 8, or 16 for plain float16 values
	Layout    RowLayout
}

// rowBytes counts no padding.
func (f TableFormat) rowBytes() int {
	scaleAndBias := 4
	if f.Bits == 16 {
		scaleAndBias = 0
	} else if f.Bits == 8 && f.Layout == RowsFused {
		scaleAndBias = 8
	}
	return (f.Dim*min(max(f.Bits, 1), 16)+7)/8 + scaleAndBias // so that bad bits are refused as such
}

// args describes stored rows of this width.
func (f TableFormat) args(pins *runtime.Pinner, bytes *Buffer[uint8], width int) qk_embedding_args {
	stored := describe[uint8](bytes.address, f.Rows, width)
	pins.Pin(&stored)
	return qk_embedding_args{struct_size: sizeOf[qk_embedding_args](), layout: int32(f.Layout),
		bits: int64(f.Bits), dim: int64(f.Dim), rows: &stored}
}

// Table is quantized rows on one device.
type Table struct {
	bytes   *Buffer[uint8] // which keeps the context open
	mapping *Buffer[int32] // or nil
	handle  uintptr
	format  TableFormat
}

// QuantizeTable rounds the floats [Rows, Dim], with a scale and a bias for each row.
func QuantizeTable[T Float](c *Context, weight []T, format TableFormat) (*Table, error) {
	var in inputs
	defer in.pins.Unpin()
	add(&in, "weight", weight, format.Rows, format.Dim)
	if err := errors.Join(c.requireOpen(), in.err); err != nil {
		return nil, err
	}
	bytes, err := allocate[uint8](c, format.Rows*format.rowBytes())
	if err != nil {
		return nil, err
	}
	args := format.args(&in.pins, bytes, format.rowBytes())
	if err := qk_quantize_embedding(c.handle, &args, in.list(), defaultStream); err != nil {
		return nil, errors.Join(err, bytes.Close())
	}
	return newTable(bytes, format, nil)
}

// ImportTable copies rows that are already quantized. A pruned table has a mapping, which gives each
// index its row, or -1 to skip it; other tables have nil.
func ImportTable(c *Context, bytes []uint8, format TableFormat, mapping []int32) (*Table, error) {
	stored, err := Upload(c, bytes)
	if err != nil {
		return nil, err
	}
	return newTable(stored, format, mapping)
}

// newTable takes the buffer over.
func newTable(bytes *Buffer[uint8], format TableFormat, mapping []int32) (*Table, error) {
	t := &Table{bytes: bytes, format: format}
	if err := t.attach(mapping); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

func (t *Table) attach(mapping []int32) (err error) {
	width := t.format.rowBytes()
	if t.format.Rows != 0 || t.bytes.length != 0 {
		if width, err = rows("bytes", t.bytes.length, t.format.Rows); err != nil {
			return err
		}
	}
	var pins runtime.Pinner
	defer pins.Unpin()
	args := t.format.args(&pins, t.bytes, width)
	if mapping != nil {
		if t.mapping, err = upload(t.bytes.context, mapping); err != nil {
			return err
		}
		places := describe[int32](t.mapping.address, len(mapping))
		pins.Pin(&places)
		args.mapping = &places
	}
	return qk_attach_embedding(t.bytes.context.handle, &args, &t.handle)
}

// Format tells its shape and coding.
func (t *Table) Format() TableFormat { return t.format }

// Bytes gives the stored rows, for ImportTable.
func (t *Table) Bytes() ([]uint8, error) { return t.bytes.Read() }

// DequantizeTable gives the stored rows as floats, [Rows, Dim].
func DequantizeTable[T Float](t *Table) ([]T, error) {
	if t.handle == 0 {
		return nil, invalid("the table is closed")
	}
	return compute(t.bytes.context, t.format.Rows*t.format.Dim, func(b *Buffer[T]) error {
		out := describe[T](b.address, t.format.Rows, t.format.Dim)
		return qk_dequantize_embedding(t.handle, &out, defaultStream)
	})
}

// Close waits for the device, and frees the table.
func (t *Table) Close() error {
	err := errors.Join(qk_destroy_embedding(t.handle), t.bytes.Close())
	t.handle = 0
	if t.mapping != nil {
		err = errors.Join(err, t.mapping.Close())
	}
	return err
}

// Pooling is how the rows of a bag become one.
type Pooling int32

// The zero value is PoolSum.
const (
	PoolSum  Pooling = _QK_POOL_SUM
	PoolMean Pooling = _QK_POOL_MEAN
	PoolMax  Pooling = _QK_POOL_MAX
)

// Bags is the bags of one table, followed by those of the next.
type Bags[I Index] struct {
	Indices       *Buffer[I]
	Offsets       *Buffer[I]       // where each bag begins, and optionally where the last one ends; nil: equal shares
	SampleWeights *Buffer[float32] // a factor for each index, or nil
	Pooling       Pooling
}

// EmbeddingBag enqueues the pooling of as many bags of each table as y has rows. A row of y has one
// bag of every table, side by side. A bad index is skipped, and on a GPU fails the next Synchronize
// in place of this call.
func EmbeddingBag[I Index, Y Float](tables []*Table, bags Bags[I], y *Buffer[Y]) error {
	if len(tables) == 0 || bags.Indices == nil || y == nil {
		return invalid("there are no tables, or Indices or y is nil")
	}
	handles, columns := make([]uintptr, len(tables)), 0
	for i, table := range tables {
		if table == nil || table.handle == 0 {
			return invalid("table %d is nil or closed", i)
		}
		handles[i], columns = table.handle, columns+table.format.Dim
	}
	bagCount, err := rows("y", y.length, columns)
	if err != nil {
		return err
	}
	var pins runtime.Pinner
	defer pins.Unpin()
	pins.Pin(&handles[0])
	c, indexCount := tables[0].bytes.context, bags.Indices.length
	args := qk_embedding_bag_args{struct_size: sizeOf[qk_embedding_bag_args](), pooling: int32(bags.Pooling),
		tables: &handles[0], table_count: saturate(len(tables)), index_type: typeOf[I](), y_type: typeOf[Y](),
		bag_count: int64(bagCount), index_count: int64(indexCount), indices: bags.Indices.address, y: y.address}
	err = errors.Join(bags.Indices.require("Indices", c, indexCount), y.require("y", c, y.length))
	if offsets := bags.Offsets; offsets != nil {
		count := bagCount * len(tables)
		if offsets.length == count+1 {
			count, args.include_last_offset = count+1, 1
		}
		args.offsets = offsets.address
		err = errors.Join(err, offsets.require("Offsets", c, count))
	}
	if weights := bags.SampleWeights; weights != nil {
		args.sample_weights = weights.address
		err = errors.Join(err, weights.require("SampleWeights", c, indexCount))
	}
	if err != nil {
		return err
	}
	return qk_embedding_bag(&args, defaultStream)
}
