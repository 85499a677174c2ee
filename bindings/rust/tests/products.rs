//! Known values, on the GPU if there is one and on the CPU.

use std::time::Duration;

use qkernels::{
    Activation, Bf16, CodeType, Context, Device, F16, FloatFormat, Format, Fusion, Groups, Layout,
    Norm, Options, Plain, Result, Status, Tensor, Weights, XPrecision, ZeroRule,
};

const FORMAT: Format = Format { n: 2, k: 4, bits: 4, groups: Groups::Of(2) };
const CODES: [u8; 8] = [9, 10, 11, 12, 0, 4, 8, 15];
const SCALES: [f32; 4] = [1.0, 2.0, 0.5, 0.25];

fn contexts() -> [Context; 2] {
    [Device::Auto, Device::Cpu].map(|device| Context::new(device).unwrap())
}

fn plain() -> Plain<'static, f32> {
    Plain { codes: &CODES, scales: &SCALES, ..Default::default() }
}

/// `[[1, 2, 6, 8], [-4, -2, 0, 1.75]]`
fn weights(context: &Context) -> Weights {
    context.pack(plain(), FORMAT).unwrap()
}

fn assert_refused<T>(result: Result<T>, words: &str) {
    let error = result.err().expect(words);
    assert_eq!(error.status(), Status::InvalidArgument);
    assert!(error.to_string().contains(words), "{error}");
}

#[test]
fn float_codes_are_imported_and_quantized_to() -> Result<()> {
    for context in contexts() {
        let tensors = [
            Tensor::new(c"weight", &[0x38_u8, 0x40, 0xb8, 0x30], &[2, 2])?, // 1, 2, -1, 0.5
            Tensor::new(c"weight_scale_inv", &[2.0_f32, 4.0], &[1, 2])?,
        ];
        let fp8 = context.import(Layout::Fp8 { block: Some((2, 1)) }, &tensors)?;
        assert_eq!(fp8.matmul::<f32, f32>(&[1.0, 1.0])?, [10.0, 0.0]);
        let tensors = [
            Tensor::new(c"codes", &[1_u8, 15], &[1, 2])?,
            Tensor::new(c"scales", &[2_f32], &[1, 1])?,
        ];
        let layout = Layout::PlainCodes { code_type: CodeType::E2M1, groups: Groups::PerChannel };
        assert_eq!(context.import(layout, &tensors)?.dequantize::<f32>()?, [1.0, -12.0]);
        for format in [FloatFormat::Fp8, FloatFormat::Mxfp4, FloatFormat::Nvfp4, FloatFormat::Nf4] {
            let weights = context.quantize_to(&[3.0_f32, 0.0, -3.0, 3.0], [1, 4], format)?;
            let y = weights.matmul::<f32, f32>(&[1.0; 4])?;
            assert!((y[0] - 3.0).abs() < 1e-5, "{format:?} gives {y:?}");
        }
    }
    Ok(())
}

#[test]
fn matmul_takes_any_number_of_rows() -> Result<()> {
    for weights in contexts().iter().map(weights) {
        let x = [1.0, 2.0, 3.0, 4.0, 0.0, -1.0, 0.0, 0.0];
        assert_eq!(weights.matmul::<_, f32>(&x.map(F16::from_f32))?, [55.0, -1.0, -2.0, 2.0]);
        assert_eq!(weights.matmul::<_, Bf16>(&x.map(Bf16::from_f32))?[0].to_f32(), 55.0);
        assert!(weights.matmul::<F16, f32>(&[])?.is_empty());
    }
    Ok(())
}

#[test]
fn float32_multiplies_in_both_directions() -> Result<()> {
    for weights in contexts().iter().map(weights) {
        assert_eq!(weights.matmul::<f32, f32>(&[4097.0, 0.0, 0.0, 0.0])?, [4097.0, -16388.0]);
        assert_eq!(weights.matmul_transposed::<f32, f32>(&[1.0, 2.0])?, [-7.0, -2.0, 6.0, 11.5]);
    }
    Ok(())
}

#[test]
fn a_checkpoint_is_imported_under_its_own_names() -> Result<()> {
    // Every row has the codes 0 to 7, and a stored zero point of 2.
    let tensors = [
        Tensor::new(c"qweight", &[0x7654_3210; 8], &[1, 8])?,
        Tensor::new(c"qzeros", &[0x2222_2222], &[1, 1])?,
        Tensor::new(c"scales", &[F16(0x3c00); 8], &[1, 8])?,
    ];
    let groups = Groups::PerChannel;
    for context in contexts() {
        for (zero_rule, first) in [(ZeroRule::None, -2.0), (ZeroRule::Wrap, -3.0)] {
            let weights = context.import(Layout::Gptq { bits: 4, groups, zero_rule }, &tensors)?;
            assert_eq!(weights.format(), Format { n: 8, k: 8, bits: 4, groups });
            assert_eq!(weights.dequantize::<f32>()?[..2], [first, first + 1.0]);
        }
        assert_refused(context.import(Layout::Tinygemm, &tensors), "'qweight' is not part");
    }
    Ok(())
}

#[test]
fn padded_rows_are_left_out() -> Result<()> {
    let tensors = [
        Tensor::new(c"qweight", &[130u8; 32 * 16], &[32, 16])?,
        Tensor::new(c"scales", &[0.5f32; 32], &[1, 32])?,
    ];
    for context in contexts() {
        let weights = context.import(Layout::AllSparkN32K16 { n: 16 }, &tensors)?;
        assert_eq!(weights.dequantize::<f32>()?, [1.0; 16 * 16]);
    }
    Ok(())
}

#[test]
fn gemm_adds_a_bias_to_buffers_that_are_used_again() -> Result<()> {
    for context in contexts() {
        let (weights, bias) = (weights(&context), context.upload(&[100.0, 200.0])?);
        let (mut x, mut y) = (context.upload(&[F16(0); 4])?, context.upload(&[0.0f32; 2])?);
        for (value, expected) in [(1.0, [117.0, 195.75]), (-2.0, [66.0, 208.5])] {
            x.write(&[F16::from_f32(value); 4])?;
            weights.gemm(&x, Some(&bias), &mut y)?;
            assert_eq!(y.to_vec()?, expected);
        }
    }
    Ok(())
}

#[test]
fn rows_are_gathered_by_index() -> Result<()> {
    for context in contexts() {
        let weights = weights(&context);
        let rows: Vec<f32> = weights.gather_rows(&[1, 0])?;
        assert_eq!(rows, [-4.0, -2.0, 0.0, 1.75, 1.0, 2.0, 6.0, 8.0]);
        assert_eq!(weights.gather_rows::<i64, f32>(&[-1]).unwrap_err().status(), Status::BadIndex);

        let (indices, mut y) = (context.upload(&[2i64])?, context.upload(&[1.0f32; 4])?);
        let enqueued = weights.gather_rows_into(&indices, &mut y);
        assert_eq!(y.to_vec()?, [0.0; 4]);
        assert_eq!(enqueued.and(context.synchronize()).unwrap_err().status(), Status::BadIndex);
        assert_refused(weights.gather_rows_into(&context.upload(&[0, 1])?, &mut y), "y has 4");
    }
    Ok(())
}

#[test]
fn every_optional_tensor_counts() -> Result<()> {
    let plain = Plain {
        zeros: Some(&[9, 10, 0, 1]),
        offsets: Some(&[0.0, 0.5, 0.0, -1.0]),
        g_idx: Some(&[1, 0, 0, 1]),
        ..plain()
    };
    for context in contexts() {
        let values = context.pack(plain, FORMAT)?.dequantize::<f32>()?;
        assert_eq!(values, [-1.5, 1.0, 2.0, 4.5, -1.25, 2.0, 4.0, 2.5]);
    }
    Ok(())
}

#[test]
fn quantizing_keeps_values_that_the_codes_can_hold() -> Result<()> {
    let format = Format { n: 1, k: 16, bits: 4, groups: Groups::PerChannel };
    let from = |first: i8| (first..first + 16).map(f32::from).collect::<Vec<_>>();
    for context in contexts() {
        assert_eq!(context.quantize(&from(-8), format)?.dequantize::<f32>()?, from(-8));
        assert_eq!(context.quantize_asymmetric(&from(-3), format)?.dequantize::<f32>()?, from(-3));
    }
    Ok(())
}

#[test]
fn threads_share_weights_that_outlive_their_context() {
    let weights = &weights(&Context::new(Device::Auto).unwrap());
    std::thread::scope(|scope| {
        for value in [1.0, 2.0, 3.0, 4.0] {
            scope.spawn(move || {
                let y: Vec<f32> = weights.matmul(&[F16::from_f32(value); 4]).unwrap();
                assert_eq!(y, [17.0 * value, -4.25 * value]);
            });
        }
    });
}

#[test]
fn bad_input_is_named() -> Result<()> {
    let [context, other] = contexts();
    let (weights, x) = (weights(&context), context.upload(&[F16(0); 4])?);
    let (mut y, mut short) = (context.upload(&[0.0f32; 2])?, context.upload(&[0.0f32])?);
    assert_refused(weights.matmul::<_, f32>(&[F16(0); 5]), "x has 5 elements");
    assert_refused(weights.gemm(&x, None, &mut short), "y has 1 elements");
    assert_refused(weights.gemm(&x, Some(&short), &mut y), "bias has 1 elements");
    assert_refused(weights.gemm(&other.upload(&[F16(0); 4])?, None, &mut y), "contexts");
    assert_refused(y.write(&[0.0; 3]), "values has 3 elements");
    assert_refused(context.quantize(&[0.0f32; 7], FORMAT), "weight has 7 elements");
    assert_refused(context.pack(plain(), Format { k: usize::MAX, ..FORMAT }), "codes has 8");
    assert_refused(context.pack(Plain { codes: &[16; 8], ..plain() }, FORMAT), "is 16");
    Ok(())
}

#[test]
fn a_context_tells_its_device() -> Result<()> {
    assert_eq!(qkernels::version()?.0, 1);
    let (device, name) = Context::new(Device::Cpu)?.device()?;
    assert_eq!((device, name.is_empty()), (Device::Cpu, false));
    let missing = Context::new(Device::Cuda(999)).err().unwrap();
    assert_eq!(missing.status(), Status::DeviceUnavailable);
    Ok(())
}

#[test]
fn a_norm_an_activation_and_a_residual_are_fused() -> Result<()> {
    let row = |i: usize| -> Result<_> {
        Ok([
            Tensor::new(c"codes", &CODES[4 * i..][..4], &[1, 4])?,
            Tensor::new(c"scales", &SCALES[2 * i..][..2], &[1, 2])?,
        ])
    };
    let invariant = Options { batch_invariant: true, ..Default::default() };
    for context in [Context::with_options(Device::Auto, invariant)?, Context::new(Device::Cpu)?] {
        let layout = Layout::Plain { bits: 4, groups: FORMAT.groups };
        let gated = context.import_gated(layout, &row(0)?, &row(1)?)?;
        assert!(gated.is_gated());
        // The norm makes x [1, 1, 1, 4], so the gate gives 41 and up 1, before the bias.
        let (x, gain) = (context.upload(&[512.0f32; 4])?, context.upload(&[1.0, 1.0, 1.0, 4.0])?);
        let (bias, mut y) = (context.upload(&[-38.0f32, 1.0])?, context.upload(&[100.0])?);
        let fusion = Fusion {
            norm: Some(Norm { gain: &gain, eps: 1e-6 }),
            activation: Some(Activation::Relu2),
            limit: None,
            add_to_y: true,
            x_precision: None,
        };
        gated.gemm_fused(&x, Some(&bias), &mut y, fusion)?;
        assert!((y.to_vec()?[0] - 118.0).abs() < 1e-3);

        assert_refused(gated.gemm(&x, None, &mut y), "no activation");
        assert_refused(
            gated.gemm_fused(&x, None, &mut y, Fusion { limit: Some(0.0), ..fusion }),
            "limit is 0",
        );
        let short = Some(Norm { gain: &bias, eps: 1e-6 });
        assert_refused(
            gated.gemm_fused(&x, None, &mut y, Fusion { norm: short, ..fusion }),
            "gain",
        );
    }
    Ok(())
}

#[test]
fn threads_can_be_chosen_and_x_may_be_rounded() -> Result<()> {
    let options = Options { cpu_threads: 3, cpu_spin: Some(Duration::ZERO), ..Default::default() };
    let context = Context::with_options(Device::Cpu, options)?;
    let weights =
        context.pack(Plain { codes: &CODES, scales: &SCALES, ..Default::default() }, FORMAT)?;
    let (x, mut y) = (context.upload(&[127.0f32; 4])?, context.upload(&[0.0f32; 2])?);
    let fusion = Fusion { x_precision: Some(XPrecision::Int8), ..Default::default() };
    weights.gemm_fused(&x, None, &mut y, fusion)?;
    assert_eq!(y.to_vec()?, [127.0 * 17.0, 127.0 * -4.25]);
    let plan = weights.plan(&x, None, &y, Fusion::default())?;
    assert_eq!((plan.launches, plan.x_precision, plan.kernel.is_empty()), (0, None, false));

    let too_many = Options { cpu_threads: 1025, ..options };
    assert_refused(Context::with_options(Device::Cpu, too_many), "cpu_threads is 1025");
    let too_long = Options { cpu_spin: Some(Duration::from_secs(2)), ..options };
    assert_refused(Context::with_options(Device::Cpu, too_long), "is 2000000");
    Ok(())
}
