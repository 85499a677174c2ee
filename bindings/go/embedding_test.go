package qkernels_test

import (
	"errors"
	"testing"

	qk "qkernels"
)

// Row r is {r, r + 15}, which 4 bits hold exactly.
var (
	tableValues = []float32{0, 15, 1, 16, 2, 17}
	tableFormat = qk.TableFormat{Rows: 3, Dim: 2, Bits: 4, Layout: qk.RowsFused}
)

func withEachTable(t *testing.T, test func(*testing.T, *qk.Context, *qk.Table)) {
	onEachDevice(t, func(t *testing.T, c *qk.Context, _ *qk.Weights) {
		table := must(qk.QuantizeTable(c, tableValues, tableFormat))
		defer table.Close()
		test(t, c, table)
	})
}

func TestEveryKindOfRowIsQuantizedAndImportedAgain(t *testing.T) {
	c, values := must(qk.NewContext(qk.Auto)), []float32{0, 255, 255, 0}
	defer c.Close()
	for _, layout := range []qk.RowLayout{qk.RowsFused, qk.RowsTBE} {
		for _, bits := range []int{2, 4, 8, 16} {
			made := must(qk.QuantizeTable(c, values, qk.TableFormat{Rows: 1, Dim: 4, Bits: bits, Layout: layout}))
			imported := must(qk.ImportTable(c, must(made.Bytes()), made.Format(), nil))
			expect(t, must(qk.DequantizeTable[float32](imported)), values...)
			must(c, errors.Join(made.Close(), imported.Close()))
		}
	}
}

func TestBagsArePooledWithOrWithoutALastOffset(t *testing.T) {
	withEachTable(t, func(t *testing.T, c *qk.Context, table *qk.Table) {
		tables, y := []*qk.Table{table}, upload[float32](t, c, 9, 9, 9, 9, 9, 9)
		bags := qk.Bags[int32]{Indices: upload[int32](t, c, 1, 2, 0), Offsets: upload[int32](t, c, 0, 2, 2)}
		expect(t, must(must(y, qk.EmbeddingBag(tables, bags, y)).Read()), 3, 33, 0, 0, 0, 15)
		bags.Offsets, bags.Pooling = upload[int32](t, c, 0, 2, 2, 2), qk.PoolMean
		expect(t, must(must(y, qk.EmbeddingBag(tables, bags, y)).Read()), 1.5, 16.5, 0, 0, 0, 0)
	})
}

func TestTablesLieSideBySideAndMayBePruned(t *testing.T) {
	withEachTable(t, func(t *testing.T, c *qk.Context, table *qk.Table) {
		pruned := must(qk.ImportTable(c, must(table.Bytes()), tableFormat, []int32{-1, 2}))
		defer pruned.Close()
		bags := qk.Bags[int64]{Indices: upload[int64](t, c, 0, 1, 0, 1), SampleWeights: upload[float32](t, c, 1, 2, 5, 0.5)}
		y := upload[float32](t, c, 0, 0, 0, 0)
		expect(t, must(must(y, qk.EmbeddingBag([]*qk.Table{table, pruned}, bags, y)).Read()), 2, 47, 1, 8.5)
	})
}

func TestBadBagsAndTablesAreNamed(t *testing.T) {
	withEachTable(t, func(t *testing.T, c *qk.Context, table *qk.Table) {
		tables, indices, y := []*qk.Table{table}, upload[int32](t, c, 3, 0, 0), upload[float32](t, c, 0, 0)
		bags := qk.Bags[int32]{Indices: indices}
		if err := errors.Join(qk.EmbeddingBag(tables, bags, y), c.Synchronize()); !errors.Is(err, qk.BadIndex) {
			t.Errorf("got %v", err)
		}
		expectRefusals(t, map[string]error{
			"no tables":           qk.EmbeddingBag(nil, bags, y),
			"y has 2":             qk.EmbeddingBag([]*qk.Table{table, table}, bags, y),
			"Offsets has 3":       qk.EmbeddingBag(tables, qk.Bags[int32]{Indices: indices, Offsets: indices}, y),
			"SampleWeights has 2": qk.EmbeddingBag(tables, qk.Bags[int32]{Indices: indices, SampleWeights: y}, y),
			"weight has 5":        failure(qk.QuantizeTable(c, tableValues[1:], tableFormat)),
			"bits is -9":          failure(qk.QuantizeTable(c, tableValues, qk.TableFormat{Rows: 3, Dim: 2, Bits: -9, Layout: qk.RowsTBE})),
			"4 bytes a row":       failure(qk.ImportTable(c, make([]uint8, 12), tableFormat, nil)),
		})
		table.Close()
		expectRefusals(t, map[string]error{
			"nil or closed": qk.EmbeddingBag(tables, bags, y), "table is closed": failure(qk.DequantizeTable[float32](table))})
	})
}
