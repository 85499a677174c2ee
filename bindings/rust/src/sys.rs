//! The part of `qkernels.h` that this crate uses, under the header's names. The header documents
//! it; [`api`](crate::api) gives the functions.
#![allow(missing_docs, non_camel_case_types)]

use std::ffi::{CStr, c_char, c_void};

pub const QK_VERSION_MAJOR: i32 = 1;
pub const QK_VERSION_MINOR: i32 = 0;
pub const QK_OK: i32 = 0;
pub const QK_INVALID_ARGUMENT: i32 = 1;
pub const QK_UNSUPPORTED: i32 = 2;
pub const QK_OUT_OF_MEMORY: i32 = 3;
pub const QK_DEVICE_UNAVAILABLE: i32 = 4;
pub const QK_CUDA_ERROR: i32 = 5;
pub const QK_INTERNAL_ERROR: i32 = 6;
pub const QK_BAD_INDEX: i32 = 7;
pub const QK_DEVICE_AUTO: i32 = 0;
pub const QK_DEVICE_CPU: i32 = 1;
pub const QK_DEVICE_CUDA: i32 = 2;
pub const QK_FLOAT16: i32 = 1;
pub const QK_BFLOAT16: i32 = 2;
pub const QK_FLOAT32: i32 = 3;
pub const QK_UINT8: i32 = 4;
pub const QK_INT8: i32 = 5;
pub const QK_INT32: i32 = 6;
pub const QK_INT64: i32 = 7;
pub const QK_LAYOUT_PLAIN: i32 = 1;
pub const QK_LAYOUT_VECQUANT: i32 = 2;
pub const QK_LAYOUT_GPTQ: i32 = 3;
pub const QK_LAYOUT_AWQ: i32 = 4;
pub const QK_LAYOUT_COMPRESSED_TENSORS: i32 = 5;
pub const QK_LAYOUT_TINYGEMM: i32 = 6;
pub const QK_LAYOUT_ALLSPARK: i32 = 7;
pub const QK_LAYOUT_ALLSPARK_N32K16: i32 = 8;
pub const QK_LAYOUT_QUIP: i32 = 9;
pub const QK_ZERO_RULE_NONE: i32 = 1;
pub const QK_ZERO_RULE_WRAP: i32 = 2;
pub const QK_ZERO_RULE_CARRY: i32 = 3;
pub const QK_ZERO_RULE_CARRY3: i32 = 4;
pub const QK_CODEBOOK_E8P12: i32 = 1;
pub const QK_CODEBOOK_E8P12_RVQ3B: i32 = 2;
pub const QK_CODEBOOK_E8P12_RVQ4B: i32 = 3;
pub const QK_PER_CHANNEL: i64 = -1;
pub const QK_GEMM_TRANSPOSED: u64 = 1;

pub type qk_context = c_void;
pub type qk_weights = c_void;
pub type qk_stream = *mut c_void;

/// Declares structs that begin with `struct_size`. Their default has it set, and the rest zero.
macro_rules! sized_structs {
    ($($name:ident { $($field:ident: $type:ty,)* })*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, Debug)]
        pub struct $name {
            pub struct_size: u32,
            $(pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                // SAFETY: every field is a number or a raw pointer.
                Self { struct_size: size_of::<Self>() as u32, ..unsafe { std::mem::zeroed() } }
            }
        }
    )*

        /// Each struct's name and size, then each field's name, offset and type.
        #[cfg(test)]
        const LAYOUTS: &[(&str, usize, &[(&str, usize, &str)])] = &[$((
            stringify!($name),
            size_of::<$name>(),
            &[$((stringify!($field), std::mem::offset_of!($name, $field), stringify!($type))),*],
        )),*];
    };
}

sized_structs! {
    qk_context_options {
        device_type: i32,
        device_index: i32,
        cpu_threads: i32,
        flags: u64,
        cublas_min_m: i64,
    }
    qk_context_info {
        device_type: i32,
        device_index: i32,
        processors: i32,
        device_name: *const c_char,
    }
    qk_tensor {
        dtype: i32,
        name: *const c_char,
        data: *mut c_void,
        rank: i64,
        shape: [i64; 4],
        strides: [i64; 4],
    }
    qk_part {
        tensor_count: i32,
        tensors: *const qk_tensor,
        first_row: i64,
        row_count: i64,
        first_column: i64,
        column_count: i64,
    }
    qk_pack_args {
        layout: i32,
        parts: *const qk_part,
        part_count: i32,
        bits: i32,
        group_size: i64,
        block: *mut c_void,
        block_size: i64,
        block_flags: u64,
        zero_rule: i32,
        codebook: i32,
        residual_scale: f64,
    }
    qk_quantize_args {
        bits: i32,
        weight: *const qk_tensor,
        group_size: i64,
        asymmetric: i32,
        scale_type: i32,
        block: *mut c_void,
        block_size: i64,
        block_flags: u64,
        codebook: i32,
        seed: u32,
    }
    qk_weights_format {
        bits: i32,
        n: i64,
        k: i64,
        group_size: i64,
        groups: i64,
        layout: i32,
        scale_type: i32,
        zero_type: i32,
        offset_type: i32,
        codebook: i32,
        has_transforms: i32,
        residual_scale: f64,
    }
    qk_gemm_args {
        x_type: i32,
        y_type: i32,
        bias_type: i32,
        m: i64,
        x: *const c_void,
        x_stride: i64,
        y: *mut c_void,
        y_stride: i64,
        bias: *const c_void,
        addend: *const c_void,
        addend_stride: i64,
        workspace: *mut c_void,
        workspace_size: i64,
        flags: u64,
    }
}

/// Declares the table of functions, and how to fill it.
macro_rules! functions {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        #[non_exhaustive]
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl Api {
            /// # Safety
            /// `find` must give the address of the library's function of that name.
            pub(crate) unsafe fn resolve<E>(
                find: impl Fn(&CStr) -> Result<*mut c_void, E>,
            ) -> Result<Self, E> {
                Ok(Self {$($name: {
                    type Function = unsafe extern "C" fn($($parameter),*) -> $result;
                    let name = concat!(stringify!($name), "\0").as_bytes();
                    let address = find(CStr::from_bytes_with_nul(name).unwrap())?;
                    // SAFETY: the header gives the function this type.
                    unsafe { std::mem::transmute::<*mut c_void, Function>(address) }
                },)*})
            }
        }

        /// Each function's name, and the types of its result and its parameters.
        #[cfg(test)]
        const SIGNATURES: &[(&str, &str, &[&str])] =
            &[$((stringify!($name), stringify!($result), &[$(stringify!($parameter)),*])),*];
    };
}

functions! {
    qk_version() -> i32;
    qk_last_error() -> *const c_char;
    qk_create(*const qk_context_options, *mut *mut qk_context) -> i32;
    qk_destroy(*mut qk_context) -> i32;
    qk_get_context_info(*const qk_context, *mut qk_context_info) -> i32;
    qk_allocate(*mut qk_context, i64, *mut *mut c_void) -> i32;
    qk_free(*mut qk_context, *mut c_void) -> i32;
    qk_copy(*mut qk_context, *mut c_void, *const c_void, i64, qk_stream) -> i32;
    qk_synchronize(*mut qk_context, qk_stream) -> i32;
    qk_pack_weights(*mut qk_context, *const qk_pack_args, qk_stream, *mut *mut qk_weights) -> i32;
    qk_quantize_weights(*mut qk_context, *const qk_quantize_args, qk_stream, *mut *mut qk_weights)
        -> i32;
    qk_destroy_weights(*mut qk_weights) -> i32;
    qk_get_weights_format(*const qk_weights, *mut qk_weights_format) -> i32;
    qk_dequantize(*const qk_weights, *const qk_tensor, qk_stream) -> i32;
    qk_gemm(*const qk_weights, *const qk_gemm_args, qk_stream) -> i32;
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    fn in_c(rust: &str) -> String {
        let rust = rust.trim();
        if let Some(target) = rust.strip_prefix("*const") {
            return format!("{} const *", in_c(target));
        }
        if let Some(target) = rust.strip_prefix("*mut") {
            return format!("{} *", in_c(target));
        }
        if let Some((element, length)) = rust.trim_matches(['[', ']']).split_once(';') {
            return format!("{}[{length}]", in_c(element));
        }
        match rust {
            "i32" => "int32_t",
            "u32" => "uint32_t",
            "i64" => "int64_t",
            "u64" => "uint64_t",
            "f64" => "double",
            other => other.trim_start_matches("c_"),
        }
        .into()
    }

    fn has_type(expression: &str, c_type: &str) -> String {
        format!("__builtin_types_compatible_p(__typeof__({expression}), {c_type})")
    }

    /// Restates this file as assertions about the header, for a C compiler to check.
    #[test]
    fn agrees_with_the_header() {
        let mut claims = Vec::new();
        for line in include_str!("sys.rs").lines() {
            if let Some(constant) = line.strip_prefix("pub const ") {
                let words: Vec<_> = constant.split([':', '=', ';']).collect();
                claims.push(format!("{} == {}", words[0], words[2]));
            }
        }
        for (name, size, fields) in super::LAYOUTS {
            claims.push(format!("sizeof({name}) >= {size}"));
            for (field, offset, rust) in *fields {
                claims.push(format!("offsetof({name}, {field}) == {offset}"));
                claims.push(has_type(&format!("(({name} *)0)->{field}"), &in_c(rust)));
            }
        }
        for (name, result, parameters) in super::SIGNATURES {
            let list: Vec<_> = parameters.iter().map(|rust| in_c(rust)).collect();
            let list = if list.is_empty() { "void".into() } else { list.join(", ") };
            claims.push(has_type(name, &format!("{}({list})", in_c(result))));
        }

        let header = concat!(env!("CARGO_MANIFEST_DIR"), "/../../include/qkernels.h");
        let mut compiler = Command::new("cc")
            .args(["-fsyntax-only", "-include", "stddef.h", "-include", header, "-xc", "-"])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        for claim in claims {
            let mut input = compiler.stdin.as_ref().unwrap();
            writeln!(input, "_Static_assert({claim}, \"{claim}\");").unwrap();
        }
        assert!(compiler.wait().unwrap().success());
    }
}
