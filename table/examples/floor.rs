//! The least that reading a table can cost: fetch, decrypt and decompress its pages on one thread.
//!
//! `floor CONFIG [--decode] COLUMN…` prints one line of JSON. With `--decode` it also builds the
//! arrays, as a worker does. Measure the process's CPU time from outside.

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;

use headrace_table::{BlockId, BlockReader, Keys, Table, TableConfig, TableError};
use serde::Deserialize;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Deserialize)]
struct Config {
    table: TableConfig,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1).peekable();
    let path = PathBuf::from(
        args.next()
            .ok_or("usage: floor CONFIG [--decode] COLUMN…")?,
    );
    let decode = args.next_if_eq("--decode").is_some();
    let Config { table: mut config } = toml::from_str(&std::fs::read_to_string(&path)?)?;
    config.resolve(path.parent().ok_or("CONFIG is not a file")?);

    let table = Table::open(&config).await?;
    let schema = table.schema();
    let columns = args.map(|name| schema.column_id(&name).ok_or(format!("no column {name}")));
    let columns: Vec<_> = columns.collect::<Result<_, _>>()?;
    let reader = BlockReader::new(table.clone(), Arc::new(Keys::load(&config.keys)?));

    let (mut rows, mut bytes_read, mut bytes_out) = (0, 0, 0);
    for span in table.spans(BlockId(0), usize::MAX).await? {
        let fetched = reader.fetch_span(&span, &schema, &columns).await?;
        rows += u64::from(span.stored_rows());
        bytes_read += fetched.bytes_read();
        bytes_out += match decode {
            true => (columns.iter())
                .map(|&id| Ok(fetched.decode_compact(id)?.get_buffer_memory_size()))
                .sum::<Result<usize, TableError>>()?,
            false => fetched.open_pages()?,
        };
    }
    let report =
        serde_json::json!({"rows": rows, "bytes_read": bytes_read, "bytes_out": bytes_out});
    println!("{report}");
    Ok(())
}
