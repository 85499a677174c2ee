//! A Hugging Face folder or a GGUF file. `docs/checkpoints.md` says which are read.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::slice::from_raw_parts;

use crate::layouts::Described;
use crate::library::text;
use crate::{Context, Element, Error, Result, Weights, XPrecision, api, sys};

/// A model's settings and tensors, mapped from its files, which must not be written while it is
/// open. Threads may share it.
pub struct Checkpoint {
    api: &'static sys::Api,
    raw: *mut sys::qk_checkpoint,
}

// SAFETY: a checkpoint never changes, and the library lets threads share it.
unsafe impl Send for Checkpoint {}
// SAFETY: likewise.
unsafe impl Sync for Checkpoint {}

/// A layer or a tensor of a checkpoint.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Entry {
    /// A layer has its module's name, and a tensor its own.
    pub name: String,
    /// Whether it is a quantized layer, for [`Checkpoint::pack`], or else for [`Checkpoint::read`].
    pub is_layer: bool,
    /// A tensor's type, such as `bfloat16`, or a layer's scheme, for people to read.
    pub type_name: String,
    /// A layer's is `[n, k]`.
    pub shape: Vec<usize>,
    /// What the config asks of a layer's `x`, to be given to its products.
    pub x_precision: Option<XPrecision>,
}

/// A value in `config.json`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Setting {
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(String),
    /// Its length. The elements are settings of their own, such as `eos_token_id/0`.
    List(usize),
    /// Its members are settings of their own, such as `rope_scaling/factor`.
    Object,
}

/// How a checkpoint is read.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct CheckpointOptions<'a> {
    /// What would be a warning is refused.
    pub strict: bool,
    /// The text of `config.json`, or of its `quantization_config`, in place of the folder's.
    pub config: Option<&'a str>,
    /// Opens the base model of a folder that also holds an adapter, which is otherwise refused.
    pub ignore_adapter: bool,
}

/// Layers that have been described, and are released when this goes.
pub(crate) struct InUse<'a> {
    checkpoint: &'a Checkpoint,
    names: Vec<CString>,
}

impl Drop for InUse<'_> {
    fn drop(&mut self) {
        self.names.iter().for_each(|name| self.checkpoint.release(name));
    }
}

fn terminated(what: &str, bytes: &[u8]) -> Result<CString> {
    CString::new(bytes).map_err(|_| Error::invalid(format!("{what} contains a NUL")))
}

/// # Safety
/// Unless `count` is 0, `first` must point to so many elements.
unsafe fn elements<T: Copy>(first: *const T, count: usize) -> impl Iterator<Item = T> {
    // SAFETY: the caller's promise.
    (0..count).map(move |i| unsafe { *first.add(i) })
}

impl Checkpoint {
    /// Maps a folder's tensors, and checks them against its configs. The path may also be a GGUF
    /// file, whose metadata are then the settings.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::with_options(path, CheckpointOptions::default())
    }

    /// Likewise, with more choices.
    pub fn with_options(path: impl AsRef<Path>, options: CheckpointOptions<'_>) -> Result<Self> {
        let path = terminated("path", path.as_ref().as_os_str().as_bytes())?;
        let config =
            options.config.map(|text| terminated("config", text.as_bytes())).transpose()?;
        let options = sys::qk_checkpoint_options {
            strict: options.strict.into(),
            config: config.as_ref().map_or(null(), |text| text.as_ptr()),
            flags: if options.ignore_adapter { sys::QK_CHECKPOINT_IGNORE_ADAPTER } else { 0 },
            ..Default::default()
        };
        let (api, mut raw) = (api()?, null_mut());
        // SAFETY: both texts are terminated.
        api.check(unsafe { (api.qk_open_checkpoint)(path.as_ptr(), &options, &mut raw) })?;
        Ok(Self { api, raw })
    }

    /// What the reader had doubts about. Show them.
    pub fn warnings(&self) -> Result<Vec<String>> {
        let info = self.info()?;
        // SAFETY: the library gave so many terminated strings, which last as long as `self`.
        Ok(unsafe {
            elements(info.warnings, info.warning_count as usize).map(|w| text(w)).collect()
        })
    }

    /// The value at a JSON Pointer that may lack its first slash. `None` if it is absent or null.
    pub fn setting(&self, name: &str) -> Result<Option<Setting>> {
        let (name, mut told) = (terminated("name", name.as_bytes())?, sys::qk_setting::default());
        // SAFETY: the handle is live, and the name is terminated.
        self.api.check(unsafe { (self.api.qk_get_setting)(self.raw, name.as_ptr(), &mut told) })?;
        Ok(match told.kind {
            sys::QK_SETTING_BOOLEAN => Some(Setting::Boolean(told.integer != 0)),
            sys::QK_SETTING_INTEGER => Some(Setting::Integer(told.integer)),
            sys::QK_SETTING_FLOAT => Some(Setting::Float(told.number)),
            sys::QK_SETTING_TEXT => {
                // SAFETY: a setting of this kind has a text of this size, which may hold NULs.
                let bytes = unsafe { from_raw_parts(told.text.cast(), told.integer as usize) };
                Some(Setting::Text(String::from_utf8_lossy(bytes).into_owned()))
            }
            sys::QK_SETTING_LIST => Some(Setting::List(told.integer as usize)),
            sys::QK_SETTING_OBJECT => Some(Setting::Object),
            _ => None,
        })
    }

    /// Every layer and other tensor, in the order of their names.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for index in 0..self.info()?.entry_count {
            let mut told = sys::qk_entry::default();
            // SAFETY: the handle is live.
            self.api.check(unsafe { (self.api.qk_get_entry)(self.raw, index, &mut told) })?;
            if matches!(told.kind, sys::QK_ENTRY_LAYER | sys::QK_ENTRY_TENSOR) {
                // SAFETY: the library gave these pointers, which last as long as `self`.
                entries.push(unsafe {
                    Entry {
                        name: text(told.name),
                        is_layer: told.kind == sys::QK_ENTRY_LAYER,
                        type_name: text(told.type_name),
                        shape: elements(told.shape, told.rank as usize)
                            .map(|n| n as usize)
                            .collect(),
                        x_precision: XPrecision::from_code(told.x_precision),
                    }
                });
            }
        }
        Ok(entries)
    }

    /// Packs one quantized layer, or several stacked by rows. The weights may outlive `self`.
    pub fn pack(&self, context: &Context, layers: &[&str]) -> Result<Weights> {
        self.describe(layers, 0)?.pack(context)
    }

    /// Packs an MLP's gate and its up projection, for [`gemm_fused`](Weights::gemm_fused).
    pub fn pack_gated(&self, context: &Context, gate: &str, up: &str) -> Result<Weights> {
        self.describe(&[gate, up], sys::QK_WEIGHTS_GATED)?.pack(context)
    }

    pub(crate) fn describe(&self, layers: &[&str], flags: u64) -> Result<Described<'_>> {
        let names = layers.iter().map(|name| terminated("a name", name.as_bytes()));
        let names = names.collect::<Result<Vec<_>>>()?;
        let pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        let count = names.len().try_into().unwrap_or(i32::MAX);
        let mut parts = vec![sys::qk_part::default(); names.len()];
        let (api, mut args) = (self.api, sys::qk_pack_args::default());
        // SAFETY: there is a part for each name.
        api.check(unsafe {
            (api.qk_describe_layers)(
                self.raw,
                pointers.as_ptr(),
                count,
                parts.as_mut_ptr(),
                &mut args,
            )
        })?;
        args.flags |= flags;
        Ok(Described { args, _parts: parts, _layers: Some(InUse { checkpoint: self, names }) })
    }

    /// A copy of a tensor that is no layer's, such as a bias. `T` must be its type.
    pub fn read<T: Element>(&self, tensor: &str) -> Result<Vec<T>> {
        let (api, name) = (self.api, terminated("name", tensor.as_bytes())?);
        let (mut entry, mut view) = (sys::qk_entry::default(), sys::qk_tensor::default());
        // SAFETY: the handle is live, and the name is terminated.
        api.check(unsafe { (api.qk_find_entry)(self.raw, name.as_ptr(), &mut entry) })?;
        if entry.kind == sys::QK_ENTRY_TENSOR {
            if entry.dtype != T::DTYPE {
                // SAFETY: every entry has a type name.
                let (stored, wanted) =
                    (unsafe { text(entry.type_name) }, std::any::type_name::<T>());
                return Err(Error::invalid(format!("{tensor} is {stored}, and not {wanted}")));
            }
            if entry.size == 0 {
                return Ok(Vec::new());
            }
        }
        // SAFETY: the view is dense and aligned, and has the entry's size.
        let values = unsafe {
            api.check((api.qk_describe_tensor)(self.raw, name.as_ptr(), &mut view))?;
            from_raw_parts(view.data.cast(), entry.size as usize / size_of::<T>()).to_vec()
        };
        self.release(&name);
        Ok(values)
    }

    /// The handle, for calls through [`api`]. It lives as long as `self`.
    pub fn as_raw(&self) -> *mut sys::qk_checkpoint {
        self.raw
    }

    fn info(&self) -> Result<sys::qk_checkpoint_info> {
        let mut info = sys::qk_checkpoint_info::default();
        // SAFETY: the handle is live.
        self.api.check(unsafe { (self.api.qk_get_checkpoint_info)(self.raw, &mut info) })?;
        Ok(info)
    }

    /// Lets the system take back the pages of an entry that has been described and used.
    fn release(&self, name: &CStr) {
        // SAFETY: the handle is live, and the name is terminated.
        unsafe { (self.api.qk_release_entry)(self.raw, name.as_ptr()) };
    }
}

impl Drop for Checkpoint {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use.
        unsafe { (self.api.qk_close_checkpoint)(self.raw) };
    }
}
