//! The trait of every operator, built in or a program's own.

use arrow_array::ArrayRef;
use arrow_schema::DataType;

use super::fast_path::FastPath;

/// Why an operator refused its inputs. Any error or string converts to it with `?` or `into`.
pub type OperatorError = Box<dyn std::error::Error + Send + Sync>;

/// Computes one feature from others, a block of rows at a time.
///
/// Each row's result must depend on that row alone, and be the same every time and on every machine:
/// workers cut rows into blocks as they please, and cache, repeat and share their results.
///
/// [Register](crate::register_operator) the operator, and a job can `call` it:
///
/// ```
/// use std::sync::Arc;
/// use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray, cast::AsArray};
/// use arrow_schema::DataType;
/// use headrace_transform::{Job, Operator, OperatorError, Transform, register_operator};
///
/// /// How many words of the query are in the title.
/// struct SharedWords;
///
/// impl Operator for SharedWords {
///     fn name(&self) -> &str {
///         "shared_words"
///     }
///
///     fn version(&self) -> &str {
///         "1"
///     }
///
///     fn returns(&self, inputs: &[DataType]) -> Result<DataType, OperatorError> {
///         match inputs {
///             [DataType::Utf8, DataType::Utf8] => Ok(DataType::Int64),
///             _ => Err("it takes two strings".into()),
///         }
///     }
///
///     fn apply(&self, inputs: &[ArrayRef]) -> Result<ArrayRef, OperatorError> {
///         let (queries, titles) = (inputs[0].as_string::<i32>(), inputs[1].as_string::<i32>());
///         let counts = queries.iter().zip(titles).map(|(query, title)| {
///             let title: Vec<&str> = title?.split(' ').collect();
///             Some(query?.split(' ').filter(|word| title.contains(word)).count() as i64)
///         });
///         Ok(Arc::new(Int64Array::from_iter(counts)))
///     }
/// }
///
/// register_operator(SharedWords)?;
/// let job = Job::from_toml(
///     r#"
///     [[dense]]
///     columns = ["query"]
///     ops = [{ op = "call", name = "shared_words", with = ["title"] }]
///     "#,
///     "job.toml",
/// )?;
/// let query: ArrayRef = Arc::new(StringArray::from(vec!["red shoes", "blue hat"]));
/// let title: ArrayRef = Arc::new(StringArray::from(vec!["red running shoes", "straw hat"]));
/// let rows = RecordBatch::try_from_iter([("query", query), ("title", title)])?;
///
/// let batch = Transform::new(&job, &rows.schema(), None)?.apply(&rows)?;
/// assert_eq!(batch.dense, [2.0, 1.0]);
/// # Ok::<(), OperatorError>(())
/// ```
pub trait Operator: Send + Sync + 'static {
    /// What a job calls it.
    fn name(&self) -> &str;

    /// Change this whenever any result changes. It is part of each feature's digest, so cached
    /// results are not reused, and a cursor saved with another version is refused.
    fn version(&self) -> &str;

    /// The type of the result, asked when a job is bound, before any row is read.
    ///
    /// `inputs` has the type of the feature, and then of each that the job names in `with`. These and
    /// the result are the types of a table's columns: `Boolean`, `Int32`, `Int64`, `UInt64`,
    /// `Float32`, `Float64`, `Utf8`, `Timestamp` in microseconds, or a `List` of one of them.
    fn returns(&self, inputs: &[DataType]) -> Result<DataType, OperatorError>;

    /// Gives one value, or a null, for each row.
    ///
    /// `inputs` are plain arrays, never dictionaries, of one length and of the types that
    /// [`returns`](Self::returns) accepted. They hold no row that the job has already left out.
    /// A lone input whose values repeat may hold each of them only once.
    /// An error, a panic, or a result of another length or type fails the job. A `Utf8` result may
    /// come as `Binary`, and is then checked to be UTF-8.
    fn apply(&self, inputs: &[ArrayRef]) -> Result<ArrayRef, OperatorError>;

    /// A way to the same results that skips plain Arrow arrays. Only built-in operators can have one.
    #[doc(hidden)]
    fn fast_path(&self) -> Option<HasFastPath<'_>> {
        None
    }
}

/// It is not exported, so that no other crate can override [`Operator::fast_path`].
pub struct HasFastPath<'a>(pub(super) &'a dyn FastPath);
