//! The [`Model`] type, which combines an input stage, one predictor and the class labels.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use ppcrs_core::codec::{Writer, ensure, to_corrupt_error};
use ppcrs_core::{Affine, Error, Job, Result, Table, memory};

use crate::columns::{self, COLUMNS_TAGS};
use crate::file::container::{self, CHECKSUM_BYTES, Sections, Tag};
use crate::file::read::{map_file, read_file};
use crate::labels::FeatureNames;
use crate::{ColumnSelection, Columns, FileLayout, Labels, Predictor, write_atomically};

const LABELS_TAG: Tag = *b"LABL";
const FEATURE_NAMES_TAG: Tag = *b"NAME";
const SELECTION_TAG: Tag = *b"SELC";
const INPUT_TRANSFORM_TAG: Tag = *b"AFFN";

/// A trained classifier. It is immutable, and therefore safe to share between threads.
///
/// An input row passes through `selection` and `columns`, if any, then `input_transform`, then
/// `predictor`.
#[derive(Clone, Debug)]
pub struct Model {
    feature_names: FeatureNames,
    /// This is `None` if `columns` is.
    selection: Option<Arc<ColumnSelection>>,
    columns: Option<Arc<Columns>>,
    input_transform: Affine,
    predictor: Predictor,
    labels: Labels,
}

impl Model {
    /// Creates a model with no input stage. `feature_names` is empty, or has one name for each
    /// feature of `predictor`.
    pub fn new(feature_names: Vec<String>, predictor: Predictor, labels: Labels) -> Result<Self> {
        let (n_labels, n_classes) = (labels.names.len(), predictor.n_classes());
        ensure(n_labels == n_classes, || {
            format!("there are {n_labels} labels, but the predictor has {n_classes} classes")
        })?;
        let input_transform = Affine::identity(predictor.n_features());
        Self {
            feature_names: FeatureNames::default(),
            selection: None,
            columns: None,
            input_transform,
            predictor,
            labels,
        }
        .with_feature_names(feature_names)
    }

    fn with_feature_names(self, feature_names: Vec<String>) -> Result<Self> {
        let (n_names, n_features) = (feature_names.len(), self.n_features());
        ensure([0, n_features].contains(&n_names), || {
            format!("there are {n_names} feature names, but the model has {n_features} features")
        })?;
        Ok(Self { feature_names: FeatureNames(feature_names), ..self })
    }

    /// Returns the model that first applies `transform` to its input. `feature_names` are the names
    /// of the inputs of `transform`.
    ///
    /// An existing column encoder is removed, so the new model accepts no missing values. Fails
    /// unless [`Columns::is_all_numeric`] holds for that encoder. A column selection is removed
    /// too, so `transform` must output only the selected columns.
    pub fn with_input_transform(
        self,
        transform: Affine,
        feature_names: Vec<String>,
    ) -> Result<Self> {
        if self.columns().is_some_and(|columns| !columns.is_all_numeric()) {
            return Err(Error::Invalid(
                "an input transform cannot precede a column encoder that has categories, dates, \
                 durations, percentages or numeric na_values"
                    .into(),
            ));
        }
        let input_transform = transform.chain(&self.input_transform)?;
        Self { input_transform, selection: None, columns: None, ..self }
            .with_feature_names(feature_names)
    }

    /// Returns the model that takes raw columns, named `feature_names`, and first encodes them with
    /// `columns`.
    pub fn with_column_encoder(
        self,
        columns: impl Into<Arc<Columns>>,
        feature_names: Vec<String>,
    ) -> Result<Self> {
        let columns = columns.into();
        columns.layout().check_invariants(columns.n_inputs())?;
        // Prepending the identity checks that the model accepts the encoder's number of features.
        let model = self.with_input_transform(Affine::identity(columns.n_outputs()), Vec::new())?;
        Self { columns: Some(columns), ..model }.with_feature_names(feature_names)
    }

    /// Returns the model whose columns are the `selection` of a wider training table, and which
    /// therefore also accepts a table of that width. `layout` replaces the layout of the column
    /// encoder, and describes the file of the whole training table.
    ///
    /// Fails unless the model has a column encoder, with one column for each selected one.
    pub fn with_column_selection(
        mut self,
        selection: ColumnSelection,
        layout: FileLayout,
    ) -> Result<Self> {
        let Some(columns) = &mut self.columns else {
            return Err(Error::Invalid("a column selection needs a column encoder".into()));
        };
        let (n_selected, n_columns) = (selection.indices().len(), columns.n_inputs());
        ensure(n_selected == n_columns, || {
            format!("{n_selected} columns are selected, but the column encoder has {n_columns}")
        })?;
        layout.check_invariants(selection.table_width())?;
        Arc::make_mut(columns).layout = layout;
        Ok(Self { selection: Some(selection.into()), ..self })
    }

    /// The columns of the training table that the model takes, unless it takes all of them.
    pub fn column_selection(&self) -> Option<&ColumnSelection> {
        self.selection.as_deref()
    }

    /// The number of columns of the training table, including those that the model does not take.
    pub fn table_width(&self) -> usize {
        self.column_selection().map_or(self.n_features(), ColumnSelection::table_width)
    }

    /// The column encoder, if the model takes raw columns.
    pub fn columns(&self) -> Option<&Columns> {
        self.columns.as_deref()
    }

    /// A reference-counted handle to [`Self::columns`].
    pub fn shared_columns(&self) -> Option<Arc<Columns>> {
        self.columns.clone()
    }

    /// The number of columns that the model takes. An input table has either these columns, or all
    /// [`Self::table_width`] columns of the training table, of which the others may hold any value.
    pub fn n_features(&self) -> usize {
        self.columns().map_or(self.input_transform.n_inputs(), Columns::n_inputs)
    }

    /// The names of the input columns, in order. It is empty if the training table had no names.
    pub fn feature_names(&self) -> &[String] {
        &self.feature_names.0
    }

    /// Returns the ascending indices of the input columns that can affect a prediction. The result
    /// is `None` unless the predictor selects among features that each come from one column.
    pub fn find_used_columns(&self) -> Option<Vec<usize>> {
        let Predictor::Learned(learned) = &self.predictor else { return None };
        self.input_transform.check_featurewise(self.predictor.n_features()).ok()?;
        let feature_counts =
            self.columns().map_or_else(|| vec![1; self.n_features()], Columns::count_features);
        let counts = feature_counts.into_iter().enumerate();
        let column_of_feature: Vec<_> =
            counts.flat_map(|(column, count)| std::iter::repeat_n(column, count)).collect();
        let mut columns: Vec<_> =
            learned.model().encoder.iter().map(|(feature, _)| column_of_feature[feature]).collect();
        columns.dedup();
        Some(columns)
    }

    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    pub fn predictor(&self) -> &Predictor {
        &self.predictor
    }

    /// Returns the class id of each row of `table`, which is an index into [`Labels::names`].
    pub fn predict(&self, table: &dyn Table, job: &Job) -> Result<Vec<u32>> {
        self.with_transformed_input(table, |table| self.predictor.predict(table, job))
    }

    /// Returns the probability of each class for each row of `table`, in row-major order. The class
    /// that [`Self::predict`] returns has the highest probability.
    pub fn predict_proba(&self, table: &dyn Table, job: &Job) -> Result<Vec<f64>> {
        self.with_transformed_input(table, |table| self.predictor.predict_proba(table, job))
    }

    /// Calls `func` with a view of `table` after the input stage, which is the input of the
    /// predictor. An error about an invalid value gets the name of its column.
    pub fn with_transformed_input<T>(
        &self,
        table: &dyn Table,
        func: impl FnOnce(&dyn Table) -> Result<T>,
    ) -> Result<T> {
        let transform = |table: &dyn Table| match &self.columns {
            Some(columns) => {
                columns.with_encoded_table(table, |table| self.input_transform.apply(table, func))
            }
            None => self.input_transform.apply(table, func),
        };
        let result = match &self.selection {
            Some(selection) => selection.with_selected_table(table, transform),
            None => transform(table),
        };
        result.map_err(|error| match (&self.selection, self.feature_names()) {
            (Some(selection), []) => selection.trace_to_table(error, table),
            (_, feature_names) => error.with_column_names(feature_names),
        })
    }

    /// Reads the model file at `path` into memory, and validates all of it.
    pub fn load(path: impl AsRef<Path>, job: &Job) -> Result<Self> {
        Self::decode(read_file(path.as_ref())?, job)
    }

    /// Memory-maps the model file at `path`, so that processes share the arrays that the model uses
    /// in place.
    ///
    /// While the model exists, the file may be replaced, as [`Self::save`] does, but it must not be
    /// modified in place.
    pub fn map(path: impl AsRef<Path>, job: &Job) -> Result<Self> {
        Self::decode(map_file(path.as_ref())?, job)
    }

    /// Loads a model from a copy of `bytes`, which are the contents of a model file.
    pub fn from_bytes(bytes: &[u8], job: &Job) -> Result<Self> {
        let aligned_copy = memory::build_aligned_bytes(bytes.len(), |buffer| {
            buffer.extend_from_slice(bytes);
            Ok(())
        });
        Self::decode(aligned_copy?, job)
    }

    /// Writes the model file to `path` with [`write_atomically`].
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Ok(write_atomically(path.as_ref(), self.to_chunks()?.into_iter().map(Ok))?)
    }

    /// Returns the contents of the model file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(self.to_chunks()?.concat())
    }

    /// Returns the contents of the model file as consecutive chunks. Where possible, a chunk refers
    /// to the memory of the model instead of copying it.
    pub fn to_chunks(&self) -> Result<Vec<Bytes>> {
        self.encode().map(container::append_checksum)
    }

    /// The size of the model file in bytes.
    pub fn file_size(&self) -> Result<usize> {
        Ok(self.encode()?.position() + CHECKSUM_BYTES)
    }

    /// Returns the size that the file would have with `predictor` in place of this model's.
    pub fn file_size_with(&self, predictor: Predictor) -> Result<usize> {
        Self { predictor, ..self.clone() }.file_size()
    }

    /// Serializes the model file, except for its checksum.
    fn encode(&self) -> Result<Writer> {
        let mut sections = vec![(LABELS_TAG, Writer::from_value(&self.labels)?)];
        if !self.feature_names().is_empty() {
            sections.push((FEATURE_NAMES_TAG, Writer::from_value(&self.feature_names)?));
        }
        if let Some(selection) = self.column_selection() {
            sections.push((SELECTION_TAG, Writer::from_value(selection)?));
        }
        if let Some(columns) = &self.columns {
            sections.push(columns::encode_section(columns)?);
        }
        if !self.input_transform.is_identity() {
            sections.push((INPUT_TRANSFORM_TAG, Writer::from_value(&self.input_transform)?));
        }
        sections.extend(self.predictor.encode()?);
        Ok(container::write_body(sections))
    }

    fn decode(file: Bytes, job: &Job) -> Result<Self> {
        let model_tags = [LABELS_TAG, FEATURE_NAMES_TAG, SELECTION_TAG, INPUT_TRANSFORM_TAG];
        let known_tags = [&model_tags[..], &COLUMNS_TAGS, &Predictor::TAGS].concat();
        Self::from_sections(Sections::from_file(file, &known_tags, job)?).map_err(to_corrupt_error)
    }

    fn from_sections(mut sections: Sections) -> Result<Self> {
        let predictor = Predictor::decode(&mut sections)?;
        let model = Self::new(Vec::new(), predictor, sections.decode_required(LABELS_TAG)?)?;
        let FeatureNames(feature_names) =
            sections.decode_optional(FEATURE_NAMES_TAG)?.unwrap_or_default();
        let transform = sections
            .decode_optional(INPUT_TRANSFORM_TAG)?
            .unwrap_or_else(|| Affine::identity(model.n_features()));
        let Some(mut columns) = columns::decode_section(&mut sections)? else {
            sections.check_all_decoded()?;
            return model.with_input_transform(transform, feature_names);
        };
        let selection = sections.decode_optional(SELECTION_TAG)?;
        sections.check_all_decoded()?;
        let model = model.with_input_transform(transform, Vec::new())?;
        let Some(selection) = selection else {
            return model.with_column_encoder(columns, feature_names);
        };
        // The layout is valid only for the width of the training table.
        let layout = std::mem::take(&mut columns.layout);
        model.with_column_encoder(columns, feature_names)?.with_column_selection(selection, layout)
    }
}
