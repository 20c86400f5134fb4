//! Runs a model with one float input, "x", and one float output through Doppio's C interface:
//!
//!     cargo run -- layer.pbtxt -1 0.5 3

use std::error::Error;
use std::ffi::{c_void, CStr, CString};
use std::os::raw::c_char;
use std::ptr::{null, null_mut};

type Handle = *mut c_void;
const FLOAT: i32 = 1;

// The part of doppio/c_api.h that is used here. bindgen can write all of it.
extern "C" {
    fn doppio_error_message(error: Handle) -> *const c_char;
    fn doppio_error_free(error: Handle);
    fn doppio_tensor_borrow(
        dtype: i32, dims: *const i64, rank: usize, data: *const c_void, bytes: usize,
        tensor: *mut Handle,
    ) -> Handle;
    fn doppio_tensor_dtype(tensor: Handle) -> i32;
    fn doppio_tensor_size(tensor: Handle) -> usize;
    fn doppio_tensor_data(tensor: Handle) -> *const c_void;
    fn doppio_tensor_free(tensor: Handle);
    fn doppio_predictor_load(path: *const c_char, options: *const c_void, out: *mut Handle) -> Handle;
    fn doppio_predictor_run(
        predictor: Handle, names: *const *const c_char, inputs: *const Handle, input_count: usize,
        options: *const c_void, outputs: *mut Handle, output_count: usize,
    ) -> Handle;
    fn doppio_predictor_free(predictor: Handle);
}

/// A handle, and the function that frees it.
struct Owned(Handle, unsafe extern "C" fn(Handle));

impl Drop for Owned {
    fn drop(&mut self) {
        unsafe { self.1(self.0) }
    }
}

unsafe fn check(error: Handle) -> Result<(), String> {
    if error.is_null() {
        return Ok(());
    }
    let error = Owned(error, doppio_error_free);
    Err(CStr::from_ptr(doppio_error_message(error.0)).to_string_lossy().into_owned())
}

fn run(path: &CStr, row: &[f32]) -> Result<Vec<f32>, String> {
    let mut model = Owned(null_mut(), doppio_predictor_free);
    let mut x = Owned(null_mut(), doppio_tensor_free);
    let mut y = Owned(null_mut(), doppio_tensor_free);
    let (dims, bytes) = ([1, row.len() as i64], std::mem::size_of_val(row));
    let name: *const c_char = b"x\0".as_ptr().cast();
    // Safety: each pointer is to memory that outlives the call, and `row` outlives `x`.
    unsafe {
        check(doppio_predictor_load(path.as_ptr(), null(), &mut model.0))?;
        check(doppio_tensor_borrow(FLOAT, dims.as_ptr(), 2, row.as_ptr().cast(), bytes, &mut x.0))?;
        check(doppio_predictor_run(model.0, &name, &x.0, 1, null(), &mut y.0, 1))?;
        if y.0.is_null() || doppio_tensor_dtype(y.0) != FLOAT {
            return Err("the output is not a tensor of floats".into());
        }
        let values: *const f32 = doppio_tensor_data(y.0).cast();
        Ok((0..doppio_tensor_size(y.0)).map(|i| *values.add(i)).collect())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let path = CString::new(arguments.next().ok_or("usage: doppio-example MODEL NUMBER...")?)?;
    let row = arguments.map(|number| number.parse()).collect::<Result<Vec<f32>, _>>()?;
    println!("{:?}", run(&path, &row)?);
    Ok(())
}
