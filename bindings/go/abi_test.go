package qkernels

import (
	"errors"
	"fmt"
	"os/exec"
	"reflect"
	"regexp"
	"strings"
	"testing"
)

func snakeCase(name string) string {
	return strings.ToLower(regexp.MustCompile("[A-Z]").ReplaceAllString(name, "_$0"))
}

// Restates abi.go as assertions about the header, for a C compiler to check.
func TestAgreesWithTheHeader(t *testing.T) {
	var source strings.Builder
	claim := func(format string, values ...any) {
		fmt.Fprintf(&source, "_Static_assert(%s, %[1]q);\n", fmt.Sprintf(format, values...))
	}
	for name, value := range map[string]any{
		"VERSION_MAJOR": versionMajor,
		"DEVICE_AUTO":   deviceAuto, "DEVICE_CPU": deviceCPU, "DEVICE_CUDA": deviceCUDA,
		"FLOAT16": typeFloat16, "BFLOAT16": typeBFloat16, "FLOAT32": typeFloat32,
		"UINT8": typeUint8, "INT8": typeInt8, "INT32": typeInt32, "INT64": typeInt64,
		"LAYOUT_PLAIN": LayoutPlain, "LAYOUT_VECQUANT": LayoutVecquant, "LAYOUT_GPTQ": LayoutGPTQ,
		"LAYOUT_AWQ": LayoutAWQ, "LAYOUT_COMPRESSED_TENSORS": LayoutCompressedTensors,
		"LAYOUT_TINYGEMM": LayoutTinygemm, "LAYOUT_ALLSPARK": LayoutAllSpark,
		"LAYOUT_ALLSPARK_N32K16": LayoutAllSparkN32K16, "LAYOUT_QUIP": LayoutQuIP,
		"ZERO_RULE_NONE": ZeroRuleNone, "ZERO_RULE_WRAP": ZeroRuleWrap,
		"ZERO_RULE_CARRY": ZeroRuleCarry, "ZERO_RULE_CARRY3": ZeroRuleCarry3,
		"CODEBOOK_E8P12": E8P12, "CODEBOOK_E8P12_RVQ3B": E8P12RVQ3B, "CODEBOOK_E8P12_RVQ4B": E8P12RVQ4B,
		"PER_CHANNEL": PerChannel, "GEMM_TRANSPOSED": gemmTransposed,
		"INVALID_ARGUMENT": InvalidArgument, "UNSUPPORTED": Unsupported,
		"OUT_OF_MEMORY": OutOfMemory, "DEVICE_UNAVAILABLE": DeviceUnavailable,
		"CUDA_ERROR": CUDAError, "INTERNAL_ERROR": InternalError, "BAD_INDEX": BadIndex,
	} {
		claim("QK_%s == %d", name, value)
	}
	claim("QK_VERSION_MINOR >= %d", versionMinor)
	for _, value := range []any{
		contextOptions{}, contextInfo{}, tensor{}, part{}, packArgs{}, quantizeArgs{},
		weightsFormat{}, gemmArgs{},
	} {
		layout := reflect.TypeOf(value)
		name := "qk_" + snakeCase(layout.Name())
		for _, field := range reflect.VisibleFields(layout) {
			claim("offsetof(%s, %s) == %d", name, snakeCase(field.Name), field.Offset)
			claim("sizeof(((%s *)0)->%s) == %d", name, snakeCase(field.Name), field.Type.Size())
		}
	}

	compiler := exec.Command("cc", "-fsyntax-only", "-include", "stddef.h",
		"-include", "../../include/qkernels.h", "-xc", "-")
	compiler.Stdin = strings.NewReader(source.String())
	if output, err := compiler.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

func TestAMissingOrWrongLibrarySaysWhatToDo(t *testing.T) {
	for _, path := range []string{"/no/such/libqkernels.so.1", "libm.so.6"} {
		err := open(path, map[string]*function{"qk_version": {}})
		if !errors.Is(err, NotLoaded) || !regexp.MustCompile(path+".*QKERNELS_LIBRARY").MatchString(err.Error()) {
			t.Errorf("%s: got %v", path, err)
		}
	}
}
