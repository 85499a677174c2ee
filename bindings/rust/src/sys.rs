//! `qkernels.h`, under its own names. The header documents it; [`api`](crate::api) gives the
//! functions.
#![allow(missing_docs, non_camel_case_types)]

use std::ffi::{CStr, c_char, c_void};

/// Declares structs that begin with `struct_size`. Their default has it set, and the rest zero.
macro_rules! sized_structs {
    ($($name:ident { $($field:ident: $type:ty,)* })*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, Debug)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                // SAFETY: every field is made of numbers or raw pointers.
                Self { struct_size: size_of::<Self>() as u32, ..unsafe { std::mem::zeroed() } }
            }
        }
    )*};
}

/// Declares the table of functions, and how to fill it.
macro_rules! functions {
    ($($name:ident($($parameter:ident: $type:ty),*) -> $result:ty;)*) => {
        #[non_exhaustive]
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($parameter: $type),*) -> $result,)*
        }

        impl Api {
            /// # Safety
            /// `find` must give the address of the library's function of that name.
            pub(crate) unsafe fn resolve<E>(
                find: impl Fn(&CStr) -> Result<*mut c_void, E>,
            ) -> Result<Self, E> {
                Ok(Self {$($name: {
                    type Function = unsafe extern "C" fn($($type),*) -> $result;
                    let name = concat!(stringify!($name), "\0").as_bytes();
                    let address = find(CStr::from_bytes_with_nul(name).unwrap())?;
                    // SAFETY: the header gives the function this type.
                    unsafe { std::mem::transmute::<*mut c_void, Function>(address) }
                },)*})
            }
        }
    };
}

include!("abi.rs");
