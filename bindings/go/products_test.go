package qkernels_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	qk "qkernels"
)

// W is {{1, 2, 6, 8}, {-4, -2, 0, 1.75}}.
var (
	format = qk.Format{N: 2, K: 4, Bits: 4, GroupSize: 2}
	plain  = qk.Plain[float32]{Codes: []uint8{9, 10, 11, 12, 0, 4, 8, 15}, Scales: []float32{1, 2, 0.5, 0.25}}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func failure[T any](_ T, err error) error { return err }

func halves(values ...float32) (result []qk.Float16) {
	for _, value := range values {
		result = append(result, qk.ToFloat16(value))
	}
	return result
}

// upload gives a buffer that is closed with the test.
func upload[T qk.Element](t *testing.T, c *qk.Context, values ...T) *qk.Buffer[T] {
	buffer := must(qk.Upload(c, values))
	t.Cleanup(func() { buffer.Close() })
	return buffer
}

func expect[T comparable](t *testing.T, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// Each error has the words of its key.
func expectRefusals(t *testing.T, refusals map[string]error) {
	t.Helper()
	for words, err := range refusals {
		if !errors.Is(err, qk.InvalidArgument) || !strings.Contains(err.Error(), words) {
			t.Errorf("%s: got %v", words, err)
		}
	}
}

// Runs on the GPU if there is one, and on the CPU.
func onEachDevice(t *testing.T, test func(*testing.T, *qk.Context, *qk.Weights)) {
	for _, device := range []qk.Device{qk.Auto, qk.CPU} {
		c := must(qk.NewContext(device))
		w := must(qk.Pack(c, plain, format))
		t.Run(device.String(), func(t *testing.T) { test(t, c, w) })
		if err := errors.Join(w.Close(), c.Close()); err != nil {
			t.Error(err)
		}
	}
}

func TestMatMulTakesAnyNumberOfRows(t *testing.T) {
	onEachDevice(t, func(t *testing.T, _ *qk.Context, w *qk.Weights) {
		expect(t, must(qk.MatMul[float32](w, halves(1, 2, 3, 4, 0, -1, 0, 0))), 55, -1, -2, 2)
		expect(t, must(qk.MatMul[qk.Float16](w, []qk.BFloat16{0x3f80, 0, 0, 0})), halves(1, -4)...)
		expect(t, must(qk.MatMul[float32](w, halves())))
	})
}

func TestFloat32MultipliesInBothDirections(t *testing.T) {
	onEachDevice(t, func(t *testing.T, _ *qk.Context, w *qk.Weights) {
		expect(t, must(qk.MatMul[float32](w, []float32{4097, 0, 0, 0})), 4097, -16388)
		expect(t, must(qk.MatMulTransposed[float32](w, []float32{1, 2})), -7, -2, 6, 11.5)
	})
}

func TestACheckpointIsImportedUnderItsOwnNames(t *testing.T) {
	// The first row has the codes 0 to 7, and a stored zero point of 2.
	tensors := []qk.Tensor{
		qk.NewTensor("qweight", []int32{0x76543210, 7: 0}, 1, 8),
		qk.NewTensor("qzeros", []int32{2}, 1, 1),
		qk.NewTensor("scales", halves(1, 1, 1, 1, 1, 1, 1, 1), 1, 8),
	}
	onEachDevice(t, func(t *testing.T, c *qk.Context, _ *qk.Weights) {
		for rule, first := range map[qk.ZeroRule]float32{qk.ZeroRuleNone: -2, qk.ZeroRuleWrap: -3} {
			w := must(qk.Import(c, qk.LayoutGPTQ, qk.Params{Bits: 4, ZeroRule: rule}, tensors...))
			expect(t, []qk.Format{w.Format()}, qk.Format{N: 8, K: 8, Bits: 4, GroupSize: qk.PerChannel})
			expect(t, must(qk.Dequantize[float32](w))[:2], first, first+1)
		}
	})
}

func TestGemmAddsABiasToBuffersThatAreUsedAgain(t *testing.T) {
	onEachDevice(t, func(t *testing.T, c *qk.Context, w *qk.Weights) {
		x, y := must(qk.Upload(c, halves(0, 0, 0, 0))), must(qk.Upload(c, make([]float32, 2)))
		bias := must(qk.Upload(c, []float32{100, 200}))
		for value, want := range map[float32][]float32{1: {117, 195.75}, -2: {66, 208.5}} {
			err := errors.Join(x.Write(halves(value, value, value, value)), qk.Gemm(w, x, bias, y), c.Synchronize())
			expect(t, must(must(y, err).Read()), want...)
		}
	})
}

func TestEveryOptionalTensorCounts(t *testing.T) {
	full := plain
	full.Zeros, full.Offsets, full.GIdx = []uint8{9, 10, 0, 1}, []float32{0, 0.5, 0, -1}, []int32{1, 0, 0, 1}
	onEachDevice(t, func(t *testing.T, c *qk.Context, _ *qk.Weights) {
		w := must(qk.Pack(c, full, format))
		expect(t, must(qk.Dequantize[float32](w)), -1.5, 1, 2, 4.5, -1.25, 2, 4, 2.5)
	})
}

func TestQuantizingKeepsValuesThatTheCodesCanHold(t *testing.T) {
	row := qk.Format{N: 1, K: 4, Bits: 4, GroupSize: qk.PerChannel}
	onEachDevice(t, func(t *testing.T, c *qk.Context, _ *qk.Weights) {
		w := must(qk.Quantize(c, []float32{-8, -1, 3, 7}, row))
		expect(t, must(qk.Dequantize[float32](w)), -8, -1, 3, 7)
		w = must(qk.QuantizeAsymmetric(c, halves(-3, 0, 5, 12), row))
		expect(t, must(qk.Dequantize[float32](w)), -3, 0, 5, 12)
	})
}

func TestGoroutinesShareWeightsAndGetTheirOwnErrors(t *testing.T) {
	onEachDevice(t, func(t *testing.T, c *qk.Context, w *qk.Weights) {
		var group sync.WaitGroup
		for bits := 20; bits < 60; bits++ {
			group.Add(1)
			go func() {
				defer group.Done()
				expect(t, must(qk.MatMul[float32](w, halves(float32(bits), 0, 0, 0))), float32(bits), float32(-4*bits))
				err := failure(qk.Pack(c, plain, qk.Format{N: 2, K: 4, Bits: bits, GroupSize: 2}))
				if !strings.Contains(fmt.Sprint(err), fmt.Sprint("bits is ", bits)) {
					t.Errorf("%d bits: got %v", bits, err)
				}
			}()
		}
		group.Wait()
	})
}

func TestRowsAreGatheredByIndex(t *testing.T) {
	onEachDevice(t, func(t *testing.T, c *qk.Context, w *qk.Weights) {
		expect(t, must(qk.GatherRows[float32](w, []int32{1, 0})), -4, -2, 0, 1.75, 1, 2, 6, 8)

		y := must(qk.Upload(c, []float32{1, 1, 1, 1}))
		enqueued := qk.GatherRowsInto(w, must(qk.Upload(c, []int64{2})), y)
		expect(t, must(y.Read()), 0, 0, 0, 0)
		for _, err := range []error{errors.Join(enqueued, c.Synchronize()), failure(qk.GatherRows[float32](w, []int64{-1}))} {
			if !errors.Is(err, qk.BadIndex) {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestWeightsOutliveTheirContext(t *testing.T) {
	onEachDevice(t, func(t *testing.T, c *qk.Context, w *qk.Weights) {
		c.Close()
		expect(t, must(qk.MatMul[float32](w, halves(1, 1, 1, 1))), 17, -4.25)
	})
}

func TestBadInputIsNamed(t *testing.T) {
	c, other := must(qk.NewContext(qk.CPU)), must(qk.NewContext(qk.CPU))
	w, closed := must(qk.Pack(c, plain, format)), must(qk.Pack(c, plain, format))
	x, foreign := must(qk.Upload(c, halves(0, 0, 0, 0))), must(qk.Upload(other, halves(0, 0, 0, 0)))
	y, short := must(qk.Upload(c, make([]float32, 2))), must(qk.Upload(c, make([]float32, 1)))
	closed.Close()
	other.Close()
	foreign.Close()
	expectRefusals(t, map[string]error{
		"x has 5 elements":      failure(qk.MatMul[float32](w, make([]qk.Float16, 5))),
		"y has 1 elements":      qk.Gemm(w, x, nil, short),
		"bias has 1 elements":   qk.Gemm(w, x, short, y),
		"y is nil":              qk.Gemm[qk.Float16, float32](w, x, nil, nil),
		"not from the context":  qk.Gemm(w, foreign, nil, y),
		"values has 3 elements": y.Write(make([]float32, 3)),
		"weight has 7 elements": failure(qk.Quantize(c, make([]float32, 7), format)),
		"codes has 8 elements":  failure(qk.Pack(c, plain, qk.Format{N: 2, K: 1 << 62, Bits: 4})),
		"no tensors":            failure(qk.Import(c, qk.LayoutAWQ, qk.Params{})),
		"not made by NewTensor": failure(qk.Import(c, qk.LayoutAWQ, qk.Params{}, qk.Tensor{})),
		"rank of 5":             failure(qk.Import(c, qk.LayoutAWQ, qk.Params{}, qk.NewTensor("scales", halves(1), 1, 1, 1, 1, 1))),
		"weights are closed":    failure(qk.Dequantize[float32](closed)),
		"buffer is closed":      failure(foreign.Read()),
		"context is closed":     failure(qk.Pack(other, plain, format)),
	})
}

func TestAContextTellsItsDevice(t *testing.T) {
	if major, _, _, err := qk.Version(); major != 1 {
		t.Errorf("version %d: %v", major, err)
	}
	if c := must(qk.NewContext(qk.CPU)); c.Device != qk.CPU || c.Name == "" {
		t.Errorf("got %v, %q", c.Device, c.Name)
	}
	if _, err := qk.NewContext(qk.CUDA(1 << 32)); !errors.Is(err, qk.DeviceUnavailable) {
		t.Errorf("got %v", err)
	}
}

func TestANormAnActivationAndAResidualAreFused(t *testing.T) {
	row := func(i int) []qk.Tensor {
		return []qk.Tensor{
			qk.NewTensor("codes", plain.Codes[4*i:][:4], 1, 4), qk.NewTensor("scales", plain.Scales[2*i:][:2], 1, 2)}
	}
	c := must(qk.NewContextWith(qk.Auto, qk.Options{BatchInvariant: true}))
	defer c.Close()
	gated := must(qk.ImportGated(c, qk.LayoutPlain, qk.Params{Bits: 4, GroupSize: 2}, row(0), row(1)))
	defer gated.Close()
	// The norm makes x {1, 1, 1, 4}, so the gate gives 41 and up 1, before the bias.
	x, bias, y := upload[float32](t, c, 512, 512, 512, 512), upload[float32](t, c, -38, 1), upload[float32](t, c, 100)
	fusion := qk.Fusion[float32]{NormGain: upload[float32](t, c, 1, 1, 1, 4), NormEps: 1e-6, Activation: qk.ReLU2, AddToY: true}
	if err := qk.GemmFused(gated, x, bias, y, fusion); err != nil {
		t.Fatal(err)
	}
	expect(t, halves(must(y.Read())...), halves(118)...)

	fusion.NormGain = bias
	for _, err := range []error{qk.Gemm(gated, x, nil, y), qk.GemmFused(gated, x, nil, y, fusion)} {
		if !errors.Is(err, qk.InvalidArgument) {
			t.Errorf("got %v, want a refusal", err)
		}
	}
}

func TestFloatCodes(t *testing.T) {
	onEachDevice(t, func(t *testing.T, c *qk.Context, _ *qk.Weights) {
		fp8 := must(qk.Import(c, qk.LayoutFP8, qk.Params{GroupRows: 2, GroupSize: 1},
			qk.NewTensor("weight", []uint8{0x38, 0x40, 0xb8, 0x30}, 2, 2), // 1, 2, -1, 0.5
			qk.NewTensor("weight_scale_inv", []float32{2, 4}, 1, 2)))
		defer fp8.Close()
		expect(t, must(qk.MatMul[float32](fp8, []float32{1, 1})), 10, 0)
		e2m1 := must(qk.Import(c, qk.LayoutPlain, qk.Params{CodeType: qk.CodesE2M1},
			qk.NewTensor("codes", []uint8{1, 15}, 1, 2), qk.NewTensor("scales", []float32{2}, 1, 1)))
		defer e2m1.Close()
		expect(t, must(qk.Dequantize[float32](e2m1)), 1, -12)
		for _, format := range []qk.FloatFormat{qk.FP8, qk.MXFP4, qk.NVFP4, qk.NF4} {
			w := must(qk.QuantizeTo(c, []float32{3, 0, -3, 3}, 1, 4, format))
			defer w.Close()
			if y := must(qk.MatMul[float32](w, []float32{1, 1, 1, 1}))[0]; y < 2.9999 || y > 3.0001 {
				t.Errorf("format %d gives %v, want 3", format, y)
			}
		}
	})
}

func TestThreadsCanBeChosenAndXMayBeRounded(t *testing.T) {
	c := must(qk.NewContextWith(qk.CPU, qk.Options{CPUThreads: 3, CPUSpin: -1}))
	defer c.Close()
	weights := must(qk.Pack(c, plain, format))
	defer weights.Close()
	x, y := must(qk.Upload(c, []float32{2, 2, 2, 2})), must(qk.Upload(c, []float32{0, 0}))
	defer x.Close()
	defer y.Close()
	if err := qk.GemmFused(weights, x, nil, y, qk.Fusion[float32]{XPrecision: qk.XInt8}); err != nil {
		t.Fatal(err)
	}
	expect(t, halves(must(y.Read())...), halves(34, -8.5)...)
	if plan := must(qk.PlanGemm(weights, x, nil, y, qk.Fusion[float32]{})); plan.Kernel == "" || plan.XPrecision != 0 {
		t.Errorf("got %v", plan)
	}

	for _, options := range []qk.Options{{CPUThreads: 1025}, {CPUSpin: 2 * time.Second}} {
		if _, err := qk.NewContextWith(qk.CPU, options); !errors.Is(err, qk.InvalidArgument) {
			t.Errorf("got %v, want a refusal", err)
		}
	}
}
