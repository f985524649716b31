//! Where the items come from. A source is read on a thread of its own, while the server works.

use std::time::Duration;

use anyhow::Result;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::arguments::{Arguments, Format};
use super::batch::{Batcher, Deliver};
use super::exec::Running;
use super::file::InputFile;
use super::postgres::Query;
use super::server::{Server, Tally};
use super::spool::Spool;
use super::{report, text};

const BATCHES_READ_AHEAD: usize = 8;

pub enum Source {
    File(InputFile),
    /// A pipe that has been read to its end in order to count it.
    Spooled(Box<Spool>),
    Postgres(Query),
    Command {
        line: String,
        settle: Duration,
        format: Format,
    },
}

impl Source {
    pub async fn open(arguments: &Arguments) -> Result<Self> {
        let format = arguments.format.clone();
        if let (Some(url), Some(sql)) = (&arguments.postgres, &arguments.query) {
            Ok(Self::Postgres(Query::connect(url, sql, arguments.wait).await?))
        } else if let Some(line) = arguments.exec.clone() {
            Ok(Self::Command { line, settle: arguments.settle, format })
        } else {
            // Opening a named pipe waits for its writer.
            let path = arguments.file.clone();
            spawn_blocking(move || InputFile::open(path.as_deref(), format)).await?.map(Self::File)
        }
    }

    /// Finds out roughly how many items there are. A command cannot be counted: it may run only
    /// once, and only after the rebuild has begun.
    pub async fn counted(self) -> Result<(Self, Option<u64>)> {
        let _progress = report::Progress::counting();
        let count = move || match self {
            Self::File(mut file) if file.can_be_reread() => {
                let lines = file.count_lines()?;
                Ok((Self::File(file), Some(lines)))
            }
            Self::File(pipe) => {
                let mut spool = Box::new(Spool::new()?);
                Batcher::run(&mut |batch| spool.push(batch), |batcher| pipe.read(batcher))?;
                let arguments = spool.arguments();
                Ok((Self::Spooled(spool), Some(arguments)))
            }
            Self::Postgres(mut query) => {
                let rows = Handle::current().block_on(query.count())?;
                Ok((Self::Postgres(query), Some(rows)))
            }
            other => Ok((other, None)),
        };
        spawn_blocking(count).await?
    }

    /// Sends every item, and succeeds only if the source came to a proper end.
    pub async fn pour(
        self,
        server: &mut Server,
        token: Option<u64>,
        count: Option<u64>,
    ) -> Result<Tally> {
        let mut command = None;
        let read: Box<dyn FnOnce(Deliver) -> Result<()> + Send> = match self {
            Self::File(file) => Box::new(|deliver| Batcher::run(deliver, |out| file.read(out))),
            Self::Spooled(spool) => Box::new(|deliver| spool.replay(deliver)),
            Self::Postgres(query) => {
                Box::new(|deliver| Batcher::run(deliver, |out| query.read(out)))
            }
            Self::Command { line, settle, format } => {
                tokio::time::sleep(settle).await;
                let (running, output) = Running::start(&line)?;
                command = Some(running);
                Box::new(move |deliver| {
                    Batcher::run(deliver, |out| text::read(output, &format, out))
                })
            }
        };
        let (sender, batches) = mpsc::channel(BATCHES_READ_AHEAD);
        let reader = spawn_blocking(move || read(&mut |batch| Ok(sender.blocking_send(batch)?)));
        let tally = server.add(token, batches, &report::Progress::loading(count).0).await?;
        reader.await??;
        if let Some(command) = command {
            command.finish().await?;
        }
        Ok(tally)
    }
}
