//! The error type of the workspace, and the input checks that construct it.

pub type Result<T> = std::result::Result<T, Error>;

/// The reason that a ppcrs operation failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A value of the input table violates the requirement that `rule` states.
    #[error("X contains {} at row {row}, column {column}; {rule}", format_value(*.value))]
    InvalidValue { row: usize, column: Column, value: f64, rule: &'static str },
    #[error("X has {actual} features, but the model is expecting {expected} features as input")]
    FeatureCountMismatch { expected: usize, actual: usize },
    /// An argument is invalid in a way that has no variant. The string is the complete message.
    #[error("{0}")]
    Invalid(String),
    /// A count is above its supported maximum. `quantity` is a plural noun, such as "rows".
    #[error("{actual} {quantity} is over the limit of {limit}")]
    LimitExceeded { quantity: &'static str, actual: usize, limit: usize },
    /// A reducer left no rows.
    #[error("every row was removed. Set min_per_class to 1 or more")]
    AllRowsRemoved,
    #[error("not a ppcrs model file")]
    NotAModel,
    /// The model file uses a format version, section or enum value that this release does not
    /// know. The string names it.
    #[error("the model file needs a newer ppcrs: it uses {0}")]
    UnsupportedVersion(String),
    /// The model file failed a validity check, which the string describes.
    #[error("the model file is damaged: {0}")]
    Corrupt(String),
    /// A fallible allocation of this many bytes failed.
    #[error("could not allocate {0} bytes")]
    OutOfMemory(usize),
    /// An allocation of unknown size failed. See [`crate::memory::OomReserve`].
    #[error("could not allocate working memory")]
    WorkingMemoryExhausted,
    /// The job's [`crate::Observer`] canceled the call.
    #[error("interrupted")]
    Interrupted,
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// Identifies a table column in an error message.
#[derive(Debug)]
pub enum Column {
    Index(usize),
    Name(String),
}

impl std::fmt::Display for Column {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Index(index) => write!(f, "{index}"),
            Self::Name(name) => write!(f, "{name:?}"),
        }
    }
}

fn format_value(value: f64) -> String {
    match value {
        f64::INFINITY => "infinity".into(),
        f64::NEG_INFINITY => "-infinity".into(),
        _ => format!("{value:?}"),
    }
}

impl Error {
    /// Returns [`Error::InvalidValue`] for the first of `values` that fails `is_valid`.
    ///
    /// `values` is a row-major block with `n_columns` columns that starts at row `first_row` of its
    /// table. `rule` states the requirement in the message.
    #[inline(always)]
    pub fn check_values(
        values: &[f64],
        first_row: usize,
        n_columns: usize,
        rule: &'static str,
        is_valid: impl Fn(f64) -> bool,
    ) -> Result<()> {
        // The fold has no early exit, so that it vectorizes. Invalid blocks are rare.
        if values.iter().fold(true, |all_valid, &value| all_valid & is_valid(value)) {
            return Ok(());
        }
        let index = values.iter().take_while(|&&value| is_valid(value)).count();
        let column = Column::Index(index % n_columns);
        let row = first_row + index / n_columns;
        Err(Self::InvalidValue { row, column, value: values[index], rule })
    }

    /// Calls [`Self::check_values`] to reject NaN and infinities.
    #[inline(always)]
    pub fn check_finite(values: &[f64], first_row: usize, n_columns: usize) -> Result<()> {
        let rule = "every value must be finite";
        Self::check_values(values, first_row, n_columns, rule, f64::is_finite)
    }

    /// Returns [`Error::LimitExceeded`] if `actual` is greater than `limit`.
    pub fn check_limit(quantity: &'static str, actual: usize, limit: usize) -> Result<()> {
        if actual > limit { Err(Self::LimitExceeded { quantity, actual, limit }) } else { Ok(()) }
    }

    /// Restates an [`Error::InvalidValue`] of a table derived from `source` in terms of `source`.
    ///
    /// The result names the first non-finite value in the same row of `source`. If there is none,
    /// it says that scaling took the row out of range. Other errors are returned unchanged.
    pub fn trace_to_source(self, source: &dyn crate::Table) -> Self {
        let Self::InvalidValue { row, value, .. } = self else { return self };
        let mut source_values = vec![0.0; source.n_columns()];
        source.read_rows(row, &mut source_values);
        Self::check_finite(&source_values, row, source_values.len()).err().unwrap_or_else(|| {
            Self::Invalid(format!(
                "row {row} of X is out of range: scaling gives {}",
                format_value(value)
            ))
        })
    }

    /// Replaces the column index of an [`Error::InvalidValue`] with its entry in `names`, if any.
    pub fn with_column_names(mut self, names: &[String]) -> Self {
        if let Self::InvalidValue { column, .. } = &mut self
            && let Column::Index(index) = *column
            && let Some(name) = names.get(index)
        {
            *column = Column::Name(name.clone());
        }
        self
    }
}
