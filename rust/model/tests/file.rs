//! Tests of saving and loading models, of the file layout, and of parsing raw fields.

use ppcrs_core::codec::{Reader, Writer};
use ppcrs_core::{Affine, AppearanceId, Operation, Random, RowsByClass};
use ppcrs_model::ndarray::Array2;
use ppcrs_model::{
    Columns, Distance, Error, FileLayout, Job, KnnPredictor, Labels, Model, NeighborSearch,
    PpcPredictor, Predictor, Vote,
};
use ppcrs_ppc::quantizer::{Levels, Quantizer};
use ppcrs_ppc::{Ensemble, EnsembleSpec, Fusion, Partition, PatternCounts, SyntheticClassifier};
use ppcrs_search::Algorithm;

fn make_table(n_rows: usize, n_features: usize) -> Array2<u8> {
    let mut random = Random::from_stream(3, [0; 3]);
    Array2::from_shape_simple_fn((n_rows, n_features), || random.next_below(40) as u8)
}

fn build_ppc_models() -> Vec<Model> {
    let (table, job) = (make_table(150, 3), Job::default());
    let cases = [
        (Levels::Paper, Fusion::Vote),
        (Levels::Precomputed, Fusion::Sum),
        (Levels::Fitted { max_levels: 16, class_ids: None }, Fusion::Vote),
    ];
    let build_model = |(levels, fusion)| {
        let quantizer = Quantizer::fit(&table.view(), levels, &job)?;
        let spec = EnsembleSpec::new(
            vec![0, 1, 2, 3],
            vec![Partition::new(vec![vec![0, 2], vec![1]], 3)?],
            vec![0, 1],
            0,
        )?;
        let classes = [0, 1].map(AppearanceId);
        let counts =
            PatternCounts::from_table(&table.view(), &classes.repeat(75), &quantizer, &job)?;
        let ensemble =
            Ensemble::fit(&counts, &classes, quantizer.level_codes(), &spec, fusion, &job)?;
        let labels = Labels { kind: "str".into(), names: vec!["no".into(), "yes".into()] };
        let feature_names = ["größe", "grün", "grünlich"].map(String::from).to_vec();
        Model::new(feature_names, PpcPredictor::new(quantizer, ensemble)?.into(), labels)
    };
    cases.into_iter().map(build_model).collect::<Result<_, _>>().unwrap()
}

fn build_knn_models() -> Result<Vec<Model>, Error> {
    let (table, job, mut models) = (make_table(40, 3).mapv(f64::from), Job::default(), Vec::new());
    let cases = [
        (1.0, Distance::Euclidean, Algorithm::Brute, Vote::Centroid),
        (0.5, Distance::Cosine, Algorithm::KdTree, Vote::Distance),
        (0.1, Distance::Manhattan, Algorithm::FukunagaNarendra, Vote::Uniform),
    ];
    for (scale, distance, algorithm, vote) in cases {
        let (scaled_table, standardize) = (&table * scale, scale == 0.5);
        let search =
            NeighborSearch::fit(&scaled_table.view(), standardize, distance, algorithm, 3, &job)?;
        let knn = KnnPredictor::new(search, &[0, 1].repeat(20), 2, 3, vote, &job)?;
        let labels = Labels { kind: "int".into(), names: vec!["0".into(), "1".into()] };
        let transform = Affine::identity(3).with_step(Operation::Project, vec![0.5; 9].into())?;
        let model = Model::new(Vec::new(), Predictor::Knn(knn), labels)?;
        models.push(model.with_input_transform(transform, Vec::new())?);
    }
    Ok(models)
}

fn build_synthetic_model() -> Result<Model, Error> {
    let partitions = vec![Partition::new(vec![vec![0, 2], vec![1]], 3)?; 2];
    let (table, rows_by_class) = (make_table(40, 3), RowsByClass::new(&[0, 1].repeat(20), 2)?);
    let synthetic =
        SyntheticClassifier::fit(&table.view(), &rows_by_class, partitions, true, &Job::default())?;
    let labels = Labels { kind: "int".into(), names: vec!["0".into(), "1".into()] };
    let categories = vec![(0, Vec::new()), (1, vec!["red".into(), String::new()])];
    let layout =
        FileLayout { label_index: Some(4), unused_indices: vec![0], label_name: "kind".into() };
    let columns = Columns::from_categories(vec![0.0, 0.0, 2.5], categories, layout)?;
    assert_eq!((columns.code(1, ""), columns.code(1, "blue").is_nan()), (1.0, true));
    Model::new(Vec::new(), Predictor::Synthetic(synthetic.into()), labels)?
        .with_column_encoder(columns, Vec::new())
}

#[test]
fn stored_model_parses_raw_fields() -> Result<(), Error> {
    let path =
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/format_1/input-typed-columns.ppcrs");
    let model = Model::load(path, &Job::default())?;
    let columns = model.columns().unwrap();
    for (column_index, field, expected) in [
        (0, "02/01/1970 01:00", 90_000.0),
        (0, "1970-01-02T00:00Z", 90_000.0),
        (0, "01/13/1970", 12.0 * 86_400.0),
        (1, "1.200,50 €", 1200.5),
        (2, "25%", 0.25),
        (3, "1:30:00", 5400.0),
        (4, "TRUE", columns.code(4, "yes")),
        (6, "no such shop", -1.0),
        (7, "1,200", 1200.0),
    ] {
        assert_eq!(columns.parse(column_index, field)?, expected, "{field}");
    }
    assert!(columns.parse(7, "-99")?.is_nan());
    let error = columns.parse(1, "$5").unwrap_err().to_string();
    assert_eq!(error, "column 1: \"$5\" is not an amount in €, as the column's values are");
    let error = columns.parse(99, "1").unwrap_err().to_string();
    assert_eq!(error, format!("column_index must be less than {}, not 99", columns.n_inputs()));
    Ok(())
}

#[test]
fn file_layout_stores_the_label_index_before_the_unused_indices() -> Result<(), Error> {
    let layout =
        FileLayout { label_index: Some(4), unused_indices: vec![2, 0], label_name: "y".into() };
    for (layout, expected) in
        [(layout, &b"\x03\x04\x02\x00\x01y"[..]), (FileLayout::default(), b"\x00\x00")]
    {
        let bytes = Writer::from_value(&layout)?.into_parts().concat();
        assert_eq!(bytes, expected);
        assert_eq!(Reader::decode_exact::<FileLayout>(bytes.into())?, layout);
    }
    Ok(())
}

#[test]
fn invalid_file_layouts_are_rejected() {
    for (label_index, unused_indices, expected) in [
        (None, vec![0], "1 unused_indices, but no label_index"),
        (Some(1), vec![1], "index 1 is repeated"),
        (Some(3), vec![], "index 3 is out of range for 3 columns"),
    ] {
        let layout = FileLayout { label_index, unused_indices, ..FileLayout::default() };
        let error = Columns::from_categories(vec![0.0; 2], Vec::new(), layout).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

fn build_all_models() -> Vec<Model> {
    [build_ppc_models(), build_knn_models().unwrap(), vec![build_synthetic_model().unwrap()]]
        .concat()
}

#[test]
fn saved_model_is_unchanged_by_load_and_map() {
    let (directory, queries, job) =
        (tempfile::tempdir().unwrap(), make_table(50, 3), Job::default());
    let path = directory.path().join("model.ppcrs");
    let predict_proba = |model: &Model| model.predict_proba(&queries.view(), &job).unwrap();
    for expected in build_all_models() {
        expected.save(&path).unwrap();
        assert_eq!(std::fs::metadata(&path).unwrap().len(), expected.file_size().unwrap() as u64);
        for actual in [Model::load(&path, &job).unwrap(), Model::map(&path, &job).unwrap()] {
            assert_eq!(actual.to_bytes().unwrap(), expected.to_bytes().unwrap());
            assert_eq!(actual.feature_names(), expected.feature_names());
            assert_eq!(predict_proba(&actual), predict_proba(&expected));
        }
    }
}
