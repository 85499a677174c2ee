#![doc = include_str!("../README.md")]

mod buffer;
mod checkpoint;
mod context;
mod element;
mod embedding;
mod error;
mod experts;
mod fusion;
mod layouts;
mod library;
mod plan;
pub mod sys;
mod weights;

pub use buffer::Buffer;
pub use checkpoint::{Checkpoint, CheckpointOptions, Entry, Setting};
pub use context::{Context, Device, Options};
pub use element::{Bf16, Element, F16, Float, Index};
pub use embedding::{Bags, Pooling, RowLayout, Table, TableFormat, embedding_bag};
pub use error::{Error, Result, Status};
pub use experts::{Expert, Experts, Mixture, MoeOptions, Projection, Routing};
pub use fusion::{Activation, Fusion, Norm, XPrecision};
pub use layouts::{CodeType, Codebook, GgmlType, Layout, Tensor, ZeroRule};
pub use library::{api, version};
pub use plan::Plan;
pub use weights::{FloatFormat, Format, Groups, Plain, Weights};
