package qkernels_test

import (
	"testing"

	qk "qkernels"
)

// Its matrices have one row and one column, so it gives down * relu(up * x)^2.
func expert(up, down float32) qk.Expert[[]qk.Tensor] {
	matrix := func(value float32) []qk.Tensor {
		return []qk.Tensor{qk.NewTensor("codes", []uint8{9}, 1, 1), qk.NewTensor("scales", []float32{value}, 1, 1)}
	}
	return qk.Expert[[]qk.Tensor]{Up: matrix(up), Down: matrix(down)}
}

func TestExpertsAreImportedRunAndReplaced(t *testing.T) {
	params, unsummed := qk.Params{Bits: 4}, qk.MoEOptions{Unsummed: true}
	onEachDevice(t, func(t *testing.T, c *qk.Context, _ *qk.Weights) {
		layer := []qk.Expert[[]qk.Tensor]{expert(2, 3), expert(3, 2)}
		experts := must(qk.ImportExperts(c, qk.LayoutPlain, params, layer, qk.Mixture{Activation: qk.ReLU2}))
		routing := qk.Routing[int64]{IDs: upload[int64](t, c, 1, 0), Weights: upload[float32](t, c, 1, 0.5), TopK: 2}
		x, y := upload[float32](t, c, 1), upload[float32](t, c, 0, 0)
		expect(t, must(must(y, qk.RunExperts(experts, x, routing, y, unsummed)).Read()), 18, 6)
		expect(t, []qk.XPrecision{must(qk.PlanExperts(experts, x, routing, y, unsummed)).XPrecision}, 0)

		must(experts, experts.Replace(0, qk.LayoutPlain, params, expert(2, 2)))
		expect(t, must(must(y, qk.RunExperts(experts, x, routing, y, unsummed)).Read()), 18, 4)
		expectRefusals(t, map[string]error{
			"y has 2":    qk.RunExperts(experts, x, routing, y, qk.MoEOptions{}),
			"index is 2": experts.Replace(2, qk.LayoutPlain, params, expert(2, 2)),
			"no tensors": experts.Replace(0, qk.LayoutPlain, params, qk.Expert[[]qk.Tensor]{}),
		})

		up := must(experts.Weights(1, qk.ProjectionUp))
		defer up.Close()
		experts.Close()
		expect(t, must(qk.Dequantize[float32](up)), 3)
		expectRefusals(t, map[string]error{"experts are closed": qk.RunExperts(experts, x, routing, y, unsummed)})
	})
}
