//! A GPTQ folder of two layers, which the test writes.

use std::fs;
use std::path::PathBuf;

use qkernels::{
    Activation, Checkpoint, CheckpointOptions, Context, Device, Expert, F16, Mixture, MoeOptions,
    Result, Routing, Setting, Status,
};

const CONFIG: &str = r#"{"hidden_size": 8, "rope_scaling": {"factor": 0.5}, "model_type": "ti\u0000ny",
    "quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": -1, "sym": false,
                            "from_the_future": 1}}"#;

/// Every row of a layer has the codes 0 to 7, and a zero point of 3 that is stored as 2.
fn folder(name: &str) -> PathBuf {
    let (mut header, mut data) = (Vec::new(), Vec::new());
    let mut add = |name: String, dtype: &str, shape: &[usize], element: &[u8]| {
        let begin = data.len();
        data.extend(element.repeat(shape.iter().product()));
        let offsets = [begin, data.len()];
        header.push(format!(
            r#""{name}": {{"dtype": "{dtype}", "shape": {shape:?}, "data_offsets": {offsets:?}}}"#
        ));
    };
    for (layer, scale) in [("gate", 1.0), ("up", 2.0)] {
        add(format!("{layer}.qweight"), "I32", &[1, 8], &0x7654_3210_i32.to_le_bytes());
        add(format!("{layer}.qzeros"), "I32", &[1, 1], &[0x22; 4]);
        add(format!("{layer}.scales"), "F16", &[1, 8], &F16::from_f32(scale).0.to_le_bytes());
    }
    add("up.bias".into(), "F32", &[8], &0.5f32.to_le_bytes());
    let header = format!("{{{}}}", header.join(","));

    let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    let file = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat();
    fs::create_dir_all(&path).unwrap();
    fs::write(path.join("model.safetensors"), file).unwrap();
    fs::write(path.join("config.json"), CONFIG).unwrap();
    path
}

#[test]
fn a_gguf_file_opens_and_its_blocks_import() -> Result<()> {
    // One block of Q8_0: a scale of 0.5, and 32 codes of -3.
    let block = [&F16::from_f32(0.5).0.to_le_bytes()[..], &[0xfd; 32]].concat();
    let words = |values: &[u64]| values.iter().flat_map(|v| v.to_le_bytes()).collect::<Vec<_>>();
    let (start, name) = (b"GGUF\x03\0\0\0", b"up.weight\x02\0\0\0");
    let mut file = [&start[..], &words(&[1, 0, 9]), name, &words(&[32, 1]), &[8]].concat();
    file.resize(96, 0);
    file.extend(&block);
    let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("model.gguf");
    fs::write(&path, file).unwrap();

    let context = Context::new(Device::Auto)?;
    let layout = qkernels::Layout::Gguf { ggml_type: qkernels::GgmlType::Q8_0 };
    let tensor = qkernels::Tensor::new(c"weight", &block, &[1, 34])?;
    for up in [Checkpoint::open(path)?.pack(&context, &["up"])?, context.import(layout, &[tensor])?]
    {
        assert_eq!(up.matmul::<f32, f32>(&[1.0; 32])?, [-48.0]);
    }
    Ok(())
}

#[test]
fn layers_multiply_after_the_checkpoint_is_closed() -> Result<()> {
    for device in [Device::Auto, Device::Cpu] {
        let (context, checkpoint) = (Context::new(device)?, Checkpoint::open(folder("layers"))?);
        let both = checkpoint.pack(&context, &["gate", "up"])?;
        drop(checkpoint);
        assert_eq!(both.matmul::<f32, f32>(&[1.0; 8])?, [[4.0; 8], [8.0; 8]].concat());
    }
    Ok(())
}

#[test]
fn a_checkpoint_tells_what_it_has() -> Result<()> {
    let checkpoint = Checkpoint::open(folder("contents"))?;
    let entries = checkpoint.entries()?;
    let listed: Vec<_> = entries.iter().map(|e| (&e.name[..], e.is_layer, &e.shape[..])).collect();
    assert_eq!(
        listed,
        [("gate", true, &[8, 8][..]), ("up", true, &[8, 8]), ("up.bias", false, &[8])]
    );
    assert_eq!(checkpoint.read::<f32>("up.bias")?, [0.5; 8]);
    assert_eq!(checkpoint.setting("hidden_size")?, Some(Setting::Integer(8)));
    assert_eq!(checkpoint.setting("rope_scaling/factor")?, Some(Setting::Float(0.5)));
    assert_eq!(checkpoint.setting("model_type")?, Some(Setting::Text("ti\0ny".into())));
    assert_eq!(checkpoint.setting("absent")?, None);
    assert!(checkpoint.warnings()?.concat().contains("from_the_future"));
    Ok(())
}

#[test]
fn warnings_configs_and_adapters_have_options() -> Result<()> {
    let path = folder("options");
    fs::write(path.join("adapter_config.json"), "{}").unwrap();
    assert_eq!(Checkpoint::open(&path).err().unwrap().status(), Status::Unsupported);
    let strict = CheckpointOptions { strict: true, config: None, ignore_adapter: true };
    let error = Checkpoint::with_options(&path, strict).err().unwrap();
    assert!(error.to_string().contains("from_the_future"), "{error}");
    let config = Some(r#"{"quant_method": "gptq", "bits": 4, "group_size": -1, "sym": false}"#);
    let checkpoint = Checkpoint::with_options(&path, CheckpointOptions { config, ..strict })?;
    assert_eq!(checkpoint.entries()?[0].x_precision, None);
    Ok(())
}

#[test]
fn bad_input_is_named() -> Result<()> {
    let (context, checkpoint) = (Context::new(Device::Cpu)?, Checkpoint::open(folder("refusals"))?);
    for (error, words) in [
        (Checkpoint::open("/no/such/folder").err(), "/no/such/folder"),
        (checkpoint.pack(&context, &["down"]).err(), "down"),
        (checkpoint.pack(&context, &["up\0"]).err(), "NUL"),
        (checkpoint.read::<F16>("up.bias").err(), "up.bias is float32"),
        (checkpoint.read::<f32>("gate").err(), "gate"),
    ] {
        let error = error.expect(words);
        assert_eq!(error.status(), Status::InvalidArgument);
        assert!(error.to_string().contains(words), "{error}");
    }
    Ok(())
}

#[test]
fn two_layers_become_gated_weights() -> Result<()> {
    let (context, checkpoint) = (Context::new(Device::Cpu)?, Checkpoint::open(folder("gated"))?);
    let gated = checkpoint.pack_gated(&context, "gate", "up")?;
    assert!(gated.is_gated());
    assert_eq!(
        gated.dequantize::<f32>()?,
        checkpoint.pack(&context, &["gate", "up"])?.dequantize()?
    );
    Ok(())
}

/// A row of "gate" adds up to 4, and one of "up" to 8.
#[test]
fn layers_become_experts() -> Result<()> {
    for device in [Device::Auto, Device::Cpu] {
        let (context, checkpoint) = (Context::new(device)?, Checkpoint::open(folder("experts"))?);
        let first = Expert { gate: Some("gate"), up: "up", down: "gate", ..Default::default() };
        let second = Expert { down: "up", biases: [None, None, Some(&[1.0; 8])], ..first };
        let mixture =
            Mixture { activation: Activation::Relu2, limit: None, weight_on_input: false };
        let experts = checkpoint.pack_experts(&context, &[first, second], mixture)?;
        assert!(checkpoint.pack_experts(&context, &[], mixture).is_err());

        let (ids, weights) = (context.upload(&[0, 1, -1])?, context.upload(&[0.5, 2.0, 9.0])?);
        let routing = Routing::<i32> { ids: &ids, weights: &weights, top_k: 3, expert_map: None };
        let (x, mut y) = (context.upload(&[1.0_f32; 8])?, context.upload(&[3.0_f32; 8])?);
        experts.run(&x, routing, &mut y, MoeOptions { add_to_y: true, ..Default::default() })?;
        assert_eq!(y.to_vec()?, [3.0 + 0.5 * 512.0 + 2.0 * 1025.0; 8]);
    }
    Ok(())
}
