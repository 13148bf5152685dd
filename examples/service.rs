//! A tokio service that looks up and searches. pilum's calls block, so each runs in `spawn_blocking`,
//! and is cancelled if its request times out.
//!
//! `cargo run --release --features s3 --example service [TABLE]`
//!
//! The table, local or on S3, needs an `id` and an `embedding`. Each line sent is `get ID` or
//! `search X Y ..`. Without a table, the service makes one, asks itself two questions and ends.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::types::Float32Type;
use arrow_array::{ArrayRef, FixedSizeListArray, Int64Array, RecordBatch};
use arrow_cast::display::array_value_to_string;
use pilum::{CancelToken, Control, Index, MemoryStorage, Table};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const TIMEOUT: Duration = Duration::from_secs(2);

fn main() -> Result<()> {
    let location = std::env::args().nth(1);
    let table = location.as_ref().map_or_else(sample_table, |location| Ok(Table::open(location)?))?;
    tokio::runtime::Runtime::new()?.block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        println!("listening on {address}");
        let serving = tokio::spawn(serve(listener, table));
        if location.is_some() {
            return serving.await?;
        }
        let mut connection = TcpStream::connect(address).await?;
        connection.write_all(b"get 7\nsearch 41.9 0\n").await?;
        connection.shutdown().await?;
        let mut replies = BufReader::new(connection).lines();
        while let Some(reply) = replies.next_line().await? {
            println!("{reply}");
        }
        Ok(())
    })
}

async fn serve(listener: TcpListener, table: Table) -> Result<()> {
    loop {
        // A handle is cheap to clone, and its clones share open files and caches.
        tokio::spawn(converse(listener.accept().await?.0, table.clone()));
    }
}

async fn converse(connection: TcpStream, table: Table) -> Result<()> {
    let (requests, mut replies) = connection.into_split();
    let mut requests = BufReader::new(requests).lines();
    while let Some(request) = requests.next_line().await? {
        let token = CancelToken::new();
        let table = table.clone().with_control(Control::new().cancel_token(token.clone()));
        let work = tokio::task::spawn_blocking(move || answer(&table, &request));
        let reply = match tokio::time::timeout(TIMEOUT, work).await {
            Ok(finished) => finished?.unwrap_or_else(|error| format!("error: {error}\n")),
            Err(_) => {
                token.cancel();
                "error: timed out\n".into()
            }
        };
        replies.write_all(reply.as_bytes()).await?;
    }
    Ok(())
}

fn answer(table: &Table, request: &str) -> Result<String> {
    let rows = match request.split_once(' ') {
        Some(("get", id)) => table.get("id", &Int64Array::from(vec![id.parse::<i64>()?])).run()?,
        Some(("search", values)) => {
            let query =
                values.split_whitespace().map(str::parse).collect::<std::result::Result<Vec<f32>, _>>()?;
            table.search("embedding", query).k(3).columns(["id"]).run()?
        }
        _ => return Err("send `get ID` or `search X Y ..`".into()),
    };
    let line = |row| {
        let cells = rows.columns().iter().map(|column| array_value_to_string(column, row));
        Ok(cells.collect::<std::result::Result<Vec<_>, _>>()?.join("\t") + "\n")
    };
    (0..rows.num_rows()).map(line).collect()
}

fn sample_table() -> Result<Table> {
    let points = (0..1000).map(|id| Some([Some(id as f32), Some(0.0)]));
    let rows = RecordBatch::try_from_iter([
        ("id", Arc::new(Int64Array::from_iter_values(0..1000)) as ArrayRef),
        ("embedding", Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(points, 2))),
    ])?;
    let mut table = Table::create(Arc::new(MemoryStorage::new()), rows)?;
    table.create_index("id", Index::BTree)?;
    Ok(table)
}
