package qkernels

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
)

const header = "../../include/qkernels.h"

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
			claim("_Generic(((%s *)0)->%s, double: 1, default: 0) == %t", name,
				snakeCase(field.Name), field.Type.Kind() == reflect.Float64)
		}
	}

	compiler := exec.Command("cc", "-fsyntax-only", "-include", "stddef.h", "-include", "stdbool.h",
		"-include", header, "-xc", "-")
	compiler.Stdin = strings.NewReader(source.String())
	if output, err := compiler.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

// argumentCounts tells, for each receiver of a `call` in the package, how many it is given.
func argumentCounts(t *testing.T) map[string][]int {
	counts := map[string][]int{}
	paths, _ := filepath.Glob("*.go")
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		ast.Inspect(file, func(node ast.Node) bool {
			if call, ok := node.(*ast.CallExpr); ok {
				if receiver, ok := strings.CutSuffix(types.ExprString(call.Fun), ".call"); ok {
					counts[receiver] = append(counts[receiver], len(call.Args))
				}
			}
			return true
		})
	}
	return counts
}

// Calls go through one signature, so no compiler counts their arguments.
func TestCallsHaveTheHeadersParameters(t *testing.T) {
	text, err := os.ReadFile(header)
	if err != nil {
		t.Fatal(err)
	}
	counts := argumentCounts(t)
	counts["qk.packWeights"], counts["qk.quantizeWeights"] = counts["f"], counts["f"]
	for _, field := range reflect.VisibleFields(reflect.TypeOf(qk)) {
		name := "qk_" + snakeCase(field.Name)
		found := regexp.MustCompile(`QK_API [^(]*\b` + name + `\(([^)]*)\)`).FindSubmatch(text)
		if found == nil {
			t.Fatalf("the header has no %s", name)
		}
		parameters := string(found[1])
		if regexp.MustCompile(`(float|double) \w`).MatchString(parameters) {
			t.Errorf("%s takes a float, which call cannot pass", name)
		}
		given := counts["qk."+field.Name]
		if (len(given) == 0) != (parameters == "void") {
			t.Errorf("%s(%s) is given %v arguments", name, parameters, given)
		}
		for _, count := range given {
			if count != strings.Count(parameters, ",")+1 {
				t.Errorf("%s(%s) is given %d arguments", name, parameters, count)
			}
		}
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
