package qkernels

// Plan is how a product, or a layer of experts, would run.
type Plan struct {
	Kernel     string     // for people to read; the names change between releases
	Launches   int        // the kernels that it enqueues on a GPU
	XPrecision XPrecision // what x would be rounded to, or 0
}

func askPlan(fill func(*qk_gemm_plan) error) (Plan, error) {
	told := qk_gemm_plan{struct_size: sizeOf[qk_gemm_plan]()}
	if err := fill(&told); err != nil {
		return Plan{}, err
	}
	return Plan{goString(&told.kernel[0]), int(told.launches), XPrecision(told.x_precision)}, nil
}
