//! The invariants of any file with a valid checksum. The fuzz target also uses them.

use allocation_counter::measure;
use ppcrs_model::ndarray::Array2;
use ppcrs_model::{Error, Job, Model, Result};

/// A limit on the peak allocation, which is linear in the file size. See `docs/file-format.md`.
#[derive(Clone, Copy)]
struct MemoryLimit {
    bytes_per_file_byte: u64,
    constant_bytes: u64,
}

const LOAD_LIMIT: MemoryLimit = MemoryLimit { bytes_per_file_byte: 64, constant_bytes: 4 << 10 };
const PREDICT_LIMIT: MemoryLimit =
    MemoryLimit { bytes_per_file_byte: 2048, constant_bytes: 1 << 20 };

/// This many queries make the indexes use their code paths for batches.
const N_QUERIES: usize = 9;

/// Returns `body` followed by its CRC-32.
pub fn append_checksum(body: &[u8]) -> Vec<u8> {
    [body, &crc32fast::hash(body).to_le_bytes()].concat()
}

/// Calls `func`, and asserts that its peak allocation is within `limit` for the size of `file`.
fn run_within_limit<T>(limit: MemoryLimit, file: &[u8], func: impl FnOnce() -> T) -> T {
    let mut result = None;
    let peak_bytes = measure(|| result = Some(func())).bytes_max;
    let max_bytes = limit.bytes_per_file_byte * file.len() as u64 + limit.constant_bytes;
    assert!(
        peak_bytes <= max_bytes,
        "allocated {peak_bytes} bytes for a file of {} bytes, but the limit is {max_bytes}",
        file.len()
    );
    result.unwrap()
}

/// Returns whether `file` loads. Panics unless it is either rejected with a file format error or
/// gives a working model, within the memory limits in both cases.
pub fn try_load_and_predict(file: &[u8]) -> bool {
    // The job has one thread, because allocations are counted only on the current thread.
    let job = Job::new(Some(1));
    match run_within_limit(LOAD_LIMIT, file, || Model::from_bytes(file, &job)) {
        Ok(model) => run_within_limit(PREDICT_LIMIT, file, || check_model(&model, &job)),
        Err(Error::NotAModel | Error::UnsupportedVersion(_) | Error::Corrupt(_)) => return false,
        Err(error) => panic!("unexpected error from Model::from_bytes: {error:?}"),
    }
    true
}

/// Asserts that `model` gives valid predictions, and that serialization preserves it.
fn check_model(model: &Model, job: &Job) {
    let (n_classes, bytes) = (model.labels().names.len(), model.to_bytes().unwrap());
    assert_eq!(model.file_size().unwrap(), bytes.len());
    assert!(model.predictor().describe().iter().any(|(key, _)| *key == "method"));
    let queries = Array2::from_shape_fn((N_QUERIES, model.n_features()), |(row, column)| {
        (row * (column + 1) % 8) as u8
    });
    let class_ids = unwrap_unless_overflow(model.predict(&queries.view(), job));
    let probabilities = unwrap_unless_overflow(model.predict_proba(&queries.view(), job));
    assert_eq!(class_ids.len() * n_classes, probabilities.len());
    assert!(class_ids.iter().all(|&class_id| (class_id as usize) < n_classes));
    assert!(
        probabilities.iter().all(|probability| (0.0..1.001).contains(probability)),
        "{probabilities:?}"
    );

    assert_eq!(Model::from_bytes(&bytes, job).unwrap().to_bytes().unwrap(), bytes);
    // Serialize again, because the model may have moved its rows to an index in order to predict.
    let reloaded_model = Model::from_bytes(&model.to_bytes().unwrap(), job).unwrap();
    assert_eq!(unwrap_unless_overflow(reloaded_model.predict(&queries.view(), job)), class_ids);
}

/// Returns the predictions, or an empty vector for the errors that an overflow of the values in the
/// file causes. Panics on any other error.
fn unwrap_unless_overflow<T>(result: Result<Vec<T>>) -> Vec<T> {
    match result {
        Err(Error::Invalid(_) | Error::Corrupt(_)) => Vec::new(),
        result => result.unwrap(),
    }
}
