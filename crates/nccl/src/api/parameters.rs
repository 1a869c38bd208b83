// SPDX-License-Identifier: Apache-2.0
//! `ncclParam*`. The parameters are the `NCCL_*` variables that quoit reads, with the text that the environment or a file
//! gives each at the time. That of one which is not set is empty.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::{CString, c_char, c_int};
use std::io;
use std::sync::LazyLock;
use std::thread::LocalKey;

use quoit::tools::LineWriter;

use quoit::tools::nccl::{self, Variables};

use crate::export::export;
use crate::failure::{Result, invalid, misuse};
use crate::pointers::{In, Out};

/// `ncclParamHandle_t`: the address of the parameter's name in `KEYS`.
type Parameter = *const c_char;

static KEYS: LazyLock<Vec<CString>> = LazyLock::new(|| {
    let names = BTreeSet::from_iter(nccl::names().filter(|name| name.starts_with("NCCL_")));
    names.into_iter().flat_map(CString::new).collect()
});

thread_local! {
    /// What a function last returned here, which lasts until its next call.
    static STRING: RefCell<CString> = RefCell::default();
    static BY_KEY: RefCell<CString> = RefCell::default();
    static TABLE: Vec<Parameter> = KEYS.iter().map(|key| key.as_ptr()).collect();
}

macro_rules! integers {
    ($($name:ident $type:ty,)*) => {export! {$(
        fn $name(parameter: Parameter, out: Out<$type>) -> Result<()> {
            let (name, text) = read(parameter)?;
            let number = nccl::integer(&text).ok().and_then(|number| number.try_into().ok());
            out.set("out", number.ok_or_else(|| invalid!("{name} is {text:?}, which is no {}", stringify!($type)))?)
        }
    )*}};
}

integers! {
    ncclParamGetI8 i8, ncclParamGetI16 i16, ncclParamGetI32 i32, ncclParamGetI64 i64,
    ncclParamGetU8 u8, ncclParamGetU16 u16, ncclParamGetU32 u32, ncclParamGetU64 u64,
}

export!(
    fn ncclParamBind(out: Out<Parameter>, key: In<c_char>) -> Result<()> {
        out.set("out", find(key)?)
    }

    fn ncclParamGetStr(parameter: Parameter, out: Out<*const c_char>) -> Result<()> {
        out.set("out", keep(&STRING, read(parameter)?.1)?)
    }

    fn ncclParamGet(parameter: Parameter, out: Out<u8>, room: c_int, len: Out<c_int>) -> Result<()> {
        let (name, text) = read(parameter)?;
        let needed = text.len() as c_int + 1;
        out.place("out")?;
        len.set("len", needed)?;
        if room < needed {
            return Err(invalid!("{name} takes {needed} bytes, and maxLen is {room}"));
        }
        text.bytes().chain([0]).enumerate().try_for_each(|(index, byte)| out.at(index).set("out", byte))
    }

    fn ncclParamGetParameter(key: In<c_char>, value: Out<*const c_char>, len: Out<c_int>) -> Result<()> {
        value.set("value", std::ptr::null())?;
        len.set("valueLen", 0)?;
        let (_, text) = read(find(key)?)?;
        len.set("valueLen", text.len() as c_int)?;
        value.set("value", keep(&BY_KEY, text)?)
    }

    fn ncclParamGetAllParameterKeys(table: Out<*const Parameter>, len: Out<c_int>) -> Result<()> {
        len.set("tableLen", KEYS.len() as c_int)?;
        table.set("table", TABLE.try_with(|table| table.as_ptr()).map_err(|_| misuse!("the thread is ending"))?)
    }

    // NCCL prints them too, whatever its log's level.
    fn ncclParamDumpAll() -> Result<()> {
        let variables = Variables::read();
        let line = |name: &str| format!("{name}={}\n", variables.get(name).unwrap_or_default());
        let lines = String::from_iter(KEYS.iter().map(|key| line(&key.to_string_lossy())));
        // A program may have closed it.
        let _ = LineWriter::new().write(io::stdout(), &lines);
        Ok(())
    }
);

fn find(key: In<c_char>) -> Result<Parameter> {
    let key = key.text().ok_or_else(|| invalid!("key is null"))?;
    let found = KEYS.iter().find(|known| known.as_bytes() == key.as_bytes());
    found.map(|known| known.as_ptr()).ok_or_else(|| invalid!("{key} is not one of NCCL's variables that quoit reads"))
}

/// Its name and its text.
fn read(parameter: Parameter) -> Result<(String, String)> {
    let key = KEYS.iter().find(|key| key.as_ptr() == parameter);
    let name = key.ok_or_else(|| invalid!("the handle is not from ncclParamBind"))?.to_string_lossy();
    let text = Variables::read().get(&name).unwrap_or_default().replace('\0', " ");
    Ok((name.into(), text))
}

fn keep(place: &'static LocalKey<RefCell<CString>>, text: String) -> Result<*const c_char> {
    let kept = place.try_with(|kept| {
        kept.replace(CString::new(text).unwrap_or_default());
        kept.borrow().as_ptr()
    });
    kept.map_err(|_| misuse!("the thread is ending"))
}
