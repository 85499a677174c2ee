package qkernels_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	qk "qkernels"
)

const config = `{"hidden_size": 8, "quantization_config":
	{"quant_method": "gptq", "bits": 4, "group_size": -1, "sym": false, "from_the_future": 1}}`

// A GPTQ folder. Every row of a layer has the codes 0 to 7, and a zero point of 3 that is stored as 2.
func writeFolder(t *testing.T) string {
	var data bytes.Buffer
	tensors := map[string]any{}
	add := func(name, dtype string, element any, shape ...int) {
		begin := data.Len()
		for range shape[len(shape)-1] {
			binary.Write(&data, binary.LittleEndian, element)
		}
		tensors[name] = map[string]any{"dtype": dtype, "shape": shape, "data_offsets": []int{begin, data.Len()}}
	}
	for i, layer := range []string{"gate", "up"} {
		add(layer+".qweight", "I32", int32(0x76543210), 1, 8)
		add(layer+".qzeros", "I32", int32(0x22222222), 1, 1)
		add(layer+".scales", "F16", qk.ToFloat16(float32(i+1)), 1, 8)
	}
	add("up.bias", "F32", float32(0.5), 8)
	header := must(json.Marshal(tensors))
	file := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)

	path := t.TempDir()
	err := errors.Join(
		os.WriteFile(filepath.Join(path, "model.safetensors"), append(file, data.Bytes()...), 0o600),
		os.WriteFile(filepath.Join(path, "config.json"), []byte(config), 0o600))
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func openFolder(t *testing.T) *qk.Checkpoint {
	checkpoint := must(qk.OpenCheckpoint(writeFolder(t)))
	t.Cleanup(func() { checkpoint.Close() })
	return checkpoint
}

func TestLayersMultiplyAfterTheCheckpointIsClosed(t *testing.T) {
	onEachDevice(t, func(t *testing.T, c *qk.Context, _ *qk.Weights) {
		checkpoint := openFolder(t)
		both := must(checkpoint.Pack(c, "gate", "up"))
		defer both.Close()
		checkpoint.Close()
		y := must(qk.MatMul[float32](both, halves(1, 1, 1, 1, 1, 1, 1, 1)))
		expect(t, y, 4, 4, 4, 4, 4, 4, 4, 4, 8, 8, 8, 8, 8, 8, 8, 8)
	})
}

func TestAGGUFFileOpensAndItsBlocksImport(t *testing.T) {
	// One block of Q8_0: a scale of 0.5, and 32 codes of -3.
	block := append([]byte{0x00, 0x38}, bytes.Repeat([]byte{0xfd}, 32)...)
	var file bytes.Buffer
	for _, field := range []any{[]byte("GGUF"), uint32(3), []uint64{1, 0, 9}, []byte("up.weight"), uint32(2),
		[]uint64{32, 1}, uint32(qk.GGMLQ8_0), make([]byte, 31), block} {
		binary.Write(&file, binary.LittleEndian, field)
	}
	path := filepath.Join(t.TempDir(), "model.gguf")
	if err := os.WriteFile(path, file.Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	c, checkpoint := must(qk.NewContext(qk.CPU)), must(qk.OpenCheckpoint(path))
	defer c.Close()
	defer checkpoint.Close()
	imported := must(qk.Import(c, qk.LayoutGGUF, qk.Params{GGMLType: qk.GGMLQ8_0}, qk.NewTensor("weight", block, 1, 34)))
	for _, up := range []*qk.Weights{must(checkpoint.Pack(c, "up")), imported} {
		expect(t, must(qk.MatMul[float32](up, append(make([]float32, 31), 2))), -3)
		up.Close()
	}
}

func TestACheckpointTellsWhatItHas(t *testing.T) {
	checkpoint := openFolder(t)
	var listed []string
	for _, entry := range checkpoint.Entries {
		listed = append(listed, fmt.Sprintf("%s %t %v", entry.Name, entry.IsLayer, entry.Shape))
	}
	expect(t, listed, "gate true [8 8]", "up true [8 8]", "up.bias false [8]")
	expect(t, must(qk.ReadTensor[float32](checkpoint, "up.bias")), .5, .5, .5, .5, .5, .5, .5, .5)

	var model struct {
		Width int `json:"hidden_size"`
	}
	if err := json.Unmarshal([]byte(checkpoint.Config), &model); model.Width != 8 {
		t.Errorf("got %v: %v", model, err)
	}
	if !strings.Contains(fmt.Sprint(checkpoint.Warnings), "from_the_future") {
		t.Errorf("got %v", checkpoint.Warnings)
	}
}

func TestWarningsConfigsAndAdaptersHaveOptions(t *testing.T) {
	path, options := writeFolder(t), qk.CheckpointOptions{Strict: true, IgnoreAdapter: true}
	must(path, os.WriteFile(filepath.Join(path, "adapter_config.json"), []byte("{}"), 0o600))
	if _, err := qk.OpenCheckpoint(path); !errors.Is(err, qk.Unsupported) {
		t.Errorf("got %v", err)
	}
	expectRefusals(t, map[string]error{"from_the_future": failure(qk.OpenCheckpointWith(path, options))})
	options.Config = `{"quant_method": "gptq", "bits": 4, "group_size": -1, "sym": false}`
	checkpoint := must(qk.OpenCheckpointWith(path, options))
	defer checkpoint.Close()
	expect(t, []int{len(checkpoint.Entries)}, 3)
}

func TestBadUsesOfACheckpointAreNamed(t *testing.T) {
	c, checkpoint, closed := must(qk.NewContext(qk.CPU)), openFolder(t), openFolder(t)
	closed.Close()
	expectRefusals(t, map[string]error{
		"/no/such/folder":      failure(qk.OpenCheckpoint("/no/such/folder")),
		"down":                 failure(checkpoint.Pack(c, "down")),
		"NUL":                  failure(checkpoint.Pack(c, "up\x00")),
		"no layers":            failure(checkpoint.Pack(c)),
		"up.bias is float32":   failure(qk.ReadTensor[qk.Float16](checkpoint, "up.bias")),
		"gate":                 failure(qk.ReadTensor[float32](checkpoint, "gate")),
		"checkpoint is closed": failure(closed.Pack(c, "up")),
	})
}

func TestTwoLayersBecomeGatedWeights(t *testing.T) {
	onEachDevice(t, func(t *testing.T, c *qk.Context, _ *qk.Weights) {
		checkpoint := openFolder(t)
		gated, stacked := must(checkpoint.PackGated(c, "gate", "up")), must(checkpoint.Pack(c, "gate", "up"))
		defer gated.Close()
		defer stacked.Close()
		expect(t, []bool{gated.IsGated(), stacked.IsGated()}, true, false)
		expect(t, must(qk.Dequantize[float32](gated)), must(qk.Dequantize[float32](stacked))...)
	})
}

// A row of "gate" adds up to 4, and one of "up" to 8.
func TestLayersBecomeExperts(t *testing.T) {
	onEachDevice(t, func(t *testing.T, c *qk.Context, _ *qk.Weights) {
		ones := []float32{1, 1, 1, 1, 1, 1, 1, 1}
		layer := []qk.Expert[string]{{Gate: "gate", Up: "up", Down: "gate"}, {Gate: "gate", Up: "up", Down: "up", DownBias: ones}}
		experts := must(openFolder(t).PackExperts(c, layer, qk.Mixture{Activation: qk.ReLU2}))
		x, y := must(qk.Upload(c, ones)), must(qk.Upload(c, ones))
		routing := qk.Routing[int32]{IDs: must(qk.Upload(c, []int32{0, 1, -1})),
			Weights: must(qk.Upload(c, []float32{0.5, 2, 9})), TopK: 3}
		if err := qk.RunExperts(experts, x, routing, y, qk.MoEOptions{AddToY: true}); err != nil {
			t.Fatal(err)
		}
		expect(t, must(y.Read())[:1], 1+0.5*512+2*1025)
		if routing.TopK = 2; !errors.Is(qk.RunExperts(experts, x, routing, y, qk.MoEOptions{}), qk.InvalidArgument) {
			t.Error("IDs of the wrong length were taken")
		}
		if err := errors.Join(experts.Close(), x.Close(), y.Close(), routing.IDs.Close(), routing.Weights.Close()); err != nil {
			t.Error(err)
		}
	})
}
