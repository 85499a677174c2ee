//! Experts of one row and one column, so that each gives `down * relu(up * x)^2`.

use qkernels::{
    Activation, Context, Device, Expert, Groups, Layout, Mixture, MoeOptions, Projection, Result,
    Routing, Tensor,
};

const LAYOUT: Layout = Layout::Plain { bits: 4, groups: Groups::PerChannel };

fn matrix(value: &[f32; 1]) -> [Tensor<'_>; 2] {
    [Tensor::new(c"codes", &[9_u8], &[1, 1]), Tensor::new(c"scales", value, &[1, 1])]
        .map(Result::unwrap)
}

#[test]
fn experts_are_imported_run_and_replaced() -> Result<()> {
    let (two, three) = (&matrix(&[2.0])[..], &matrix(&[3.0])[..]);
    let expert = |up, down| Expert { up, down, ..Default::default() };
    let mixture = Mixture { activation: Activation::Relu2, limit: None, weight_on_input: false };
    let unsummed = MoeOptions { unsummed: true, ..Default::default() };
    for device in [Device::Auto, Device::Cpu] {
        let context = Context::new(device)?;
        let mut experts =
            context.import_experts(LAYOUT, &[expert(two, three), expert(three, two)], mixture)?;
        let (ids, weights) = (context.upload(&[1_i64, 0])?, context.upload(&[1.0, 0.5])?);
        let routing = Routing { ids: &ids, weights: &weights, top_k: 2, expert_map: None };
        let (x, mut y) = (context.upload(&[1.0_f32])?, context.upload(&[0.0_f32; 2])?);
        experts.run(&x, routing, &mut y, unsummed)?;
        assert_eq!(y.to_vec()?, [18.0, 6.0]);
        assert_eq!(experts.plan(&x, routing, &y, unsummed)?.x_precision, None);

        experts.replace(0, LAYOUT, &expert(two, two))?;
        experts.run(&x, routing, &mut y, unsummed)?;
        assert_eq!(y.to_vec()?, [18.0, 4.0]);
        assert_eq!(experts.dequantize::<f32>(1, Projection::Up)?, [3.0]);

        for (error, words) in [
            (experts.run(&x, routing, &mut y, MoeOptions::default()), "y has 2"),
            (experts.replace(2, LAYOUT, &expert(two, two)), "index is 2"),
        ] {
            assert!(error.unwrap_err().to_string().contains(words), "{words}");
        }
    }
    Ok(())
}
