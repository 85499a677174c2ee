//! A table whose row `r` is `[r, r + 15]`, which 4 bits hold exactly.

use qkernels::{
    Bags, Context, Device, Pooling, Result, RowLayout, Status, Table, TableFormat, embedding_bag,
};

const VALUES: [f32; 6] = [0.0, 15.0, 1.0, 16.0, 2.0, 17.0];
const FORMAT: TableFormat = TableFormat { rows: 3, dim: 2, bits: 4, layout: RowLayout::Fused };

fn tables() -> [(Context, Table); 2] {
    [Device::Auto, Device::Cpu].map(|device| {
        let context = Context::new(device).unwrap();
        let table = context.quantize_table(&VALUES, FORMAT).unwrap();
        (context, table)
    })
}

#[test]
fn every_kind_of_row_is_quantized_and_imported_again() -> Result<()> {
    let context = Context::new(Device::Auto)?;
    for layout in [RowLayout::Fused, RowLayout::Tbe] {
        for bits in [2, 4, 8, 16] {
            let format = TableFormat { rows: 1, dim: 4, bits, layout };
            let values = [0.0_f32, 255.0, 255.0, 0.0];
            let bytes = context.quantize_table(&values, format)?.to_bytes()?;
            assert_eq!(context.import_table(&bytes, format, None)?.dequantize::<f32>()?, values);
        }
    }
    Ok(())
}

#[test]
fn bags_are_pooled_with_or_without_a_last_offset() -> Result<()> {
    for (context, table) in tables() {
        let (indices, mut y) = (context.upload(&[1, 2, 0])?, context.upload(&[9.0_f32; 6])?);
        for (offsets, pooling, expected) in [
            (&[0, 2, 2][..], Pooling::Sum, [3.0, 33.0, 0.0, 0.0, 0.0, 15.0]),
            (&[0, 2, 2, 2], Pooling::Mean, [1.5, 16.5, 0.0, 0.0, 0.0, 0.0]),
        ] {
            let offsets = Some(&context.upload(offsets)?);
            let bags = Bags { indices: &indices, offsets, sample_weights: None, pooling };
            embedding_bag(&[&table], bags, &mut y)?;
            assert_eq!(y.to_vec()?, expected);
        }
    }
    Ok(())
}

#[test]
fn tables_lie_side_by_side_and_may_be_pruned() -> Result<()> {
    for (context, table) in tables() {
        let pruned = context.import_table(&table.to_bytes()?, FORMAT, Some(&[-1, 2]))?;
        let bags = Bags {
            indices: &context.upload(&[0_i64, 1, 0, 1])?,
            offsets: None,
            sample_weights: Some(&context.upload(&[1.0, 2.0, 5.0, 0.5])?),
            pooling: Pooling::Sum,
        };
        let mut y = context.upload(&[0.0_f32; 4])?;
        embedding_bag(&[&table, &pruned], bags, &mut y)?;
        assert_eq!(y.to_vec()?, [2.0, 47.0, 1.0, 8.5]);
    }
    Ok(())
}

#[test]
fn bad_input_is_named() -> Result<()> {
    for (context, table) in tables() {
        let (indices, mut y) = (context.upload(&[3, 0, 0])?, context.upload(&[0.0_f32; 2])?);
        let bags =
            Bags { indices: &indices, offsets: None, sample_weights: None, pooling: Pooling::Sum };
        let pooled = embedding_bag(&[&table], bags, &mut y).and_then(|()| context.synchronize());
        assert_eq!(pooled.unwrap_err().status(), Status::BadIndex);

        let (offsets, sample_weights) = (Some(&indices), Some(&context.upload(&[1.0])?));
        for (error, words) in [
            (embedding_bag(&[], bags, &mut y).err(), "no tables"),
            (embedding_bag(&[&table, &table], bags, &mut y).err(), "y has 2"),
            (embedding_bag(&[&table], Bags { offsets, ..bags }, &mut y).err(), "offsets has 3"),
            (
                embedding_bag(&[&table], Bags { sample_weights, ..bags }, &mut y).err(),
                "weights has 1",
            ),
            (context.quantize_table(&VALUES[1..], FORMAT).err(), "weight has 5"),
            (context.import_table(&[0; 12], FORMAT, None).err(), "4 bytes a row"),
        ] {
            let error = error.expect(words);
            assert!(error.to_string().contains(words), "{error}");
        }
    }
    Ok(())
}
