//! The loader's conversation with the server.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::ProgressBar;
use percent_encoding::percent_decode_str;
use tokio::sync::mpsc::Receiver;
use tokio::time::timeout;
use url::{Host, Url};

use super::Arguments;
use super::batch::Batch;
use crate::config::tls;
use crate::resp::Reply;
use crate::resp::client::{Client, Frame};

const BATCHES_IN_FLIGHT: usize = 8;
const PATIENCE: Duration = Duration::from_secs(60);
/// While the source is silent, pings keep the connection open and show whether the server lives.
const PING_INTERVAL: Duration = Duration::from_millis(500);

pub struct Endpoint {
    host: String,
    port: u16,
    tls: Option<Arc<rustls::ClientConfig>>,
    /// `AUTH` and `SELECT`, where the URL asks for them.
    greetings: Vec<Vec<Vec<u8>>>,
}

impl Endpoint {
    /// No error quotes the URL, which may hold a password.
    pub fn parse(arguments: &Arguments) -> Result<Self> {
        const FORM: &str = "--url must be redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], \
                            with any punctuation in the password percent-encoded";
        let url = Url::parse(&arguments.url).context(FORM)?;
        ensure!(url.query().is_none() && url.fragment().is_none(), FORM);
        let identity = arguments.cert.as_deref().zip(arguments.key.as_deref());
        let tls = match url.scheme() {
            "rediss" => Some(tls::client_config(arguments.cacert.as_deref(), identity)?),
            "redis" if arguments.cacert.is_none() && identity.is_none() => None,
            "redis" => bail!("--cacert and --cert need a --url that starts with rediss://"),
            _ => bail!(FORM),
        };
        let host = match url.host().context(FORM)? {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };

        let decode = |text| percent_decode_str(text).collect::<Vec<u8>>();
        let mut greetings = Vec::new();
        match (url.username(), url.password()) {
            ("", None) => {}
            // As redis-cli reads it, a lone word before the @ is the password.
            ("", Some(password)) | (password, None) => {
                greetings.push(vec![b"AUTH".into(), decode(password)]);
            }
            (user, Some(password)) => {
                greetings.push(vec![b"AUTH".into(), decode(user), decode(password)]);
            }
        }
        let database = url.path().trim_start_matches('/');
        if !database.is_empty() {
            ensure!(database.parse::<u32>().is_ok(), FORM);
            greetings.push(vec![b"SELECT".into(), database.into()]);
        }
        Ok(Self { host, port: url.port().unwrap_or(6379), tls, greetings })
    }
}

pub struct Stats {
    pub ready: bool,
    pub rebuilding: bool,
    pub items: u64,
    pub capacity: u64,
    pub layers: u64,
    pub bytes: u64,
    pub error_rate: f64,
}

impl Stats {
    /// `None` for a missing key.
    fn parse(reply: Frame) -> Result<Option<Self>> {
        if matches!(&reply, Frame::Error(text) if text == "ERR not found") {
            return Ok(None);
        }
        let Frame::Array(fields) = accepted(reply)? else { bail!(UNEXPECTED) };
        let field = |name: &str| {
            let named = Frame::BulkString(name.into());
            fields.chunks_exact(2).find(|pair| pair[0] == named).map(|pair| &pair[1])
        };
        let number = |name| field(name).context(UNEXPECTED).and_then(integer);
        let Some(Frame::BulkString(rate)) = field("error_rate") else { bail!(UNEXPECTED) };
        Ok(Some(Self {
            ready: number("ready")? == 1,
            rebuilding: number("rebuilding")? == 1,
            items: number("items")?,
            capacity: number("capacity")?,
            layers: number("layers")?,
            bytes: number("bytes")?,
            error_rate: crate::resp::parse_float(rate).context(UNEXPECTED)?,
        }))
    }
}

#[derive(Default)]
pub struct Tally {
    pub items: u64,
    /// The items that the filter did not have yet.
    pub new: u64,
}

pub struct Server {
    client: Client,
    filter: String,
}

impl Server {
    pub async fn connect(endpoint: &Endpoint, filter: &str) -> Result<Self> {
        let Endpoint { host, port, tls, greetings } = endpoint;
        let client = patiently(Client::connect(host, *port, tls.clone()))
            .await
            .with_context(|| format!("cannot connect to {host}:{port}"))?;
        let mut server = Self { client, filter: filter.into() };
        for greeting in greetings {
            accepted(server.call(greeting).await?)?;
        }
        Ok(server)
    }

    /// The filter must exist.
    pub async fn can_grow(&mut self) -> Result<bool> {
        let filter = self.filter.clone();
        let reply = self.call(&["BF.INFO", &filter, "EXPANSION"]).await?;
        Ok(reply != Frame::Array(vec![Frame::Null]))
    }

    pub async fn stats(&mut self) -> Result<Option<Stats>> {
        let filter = self.filter.clone();
        Stats::parse(self.call(&["BF.STATS", &filter]).await?)
    }

    /// Returns the filter as it was at the very moment the rebuild began, and the token.
    pub async fn begin(
        &mut self,
        capacity: u64,
        rate: Option<f64>,
    ) -> Result<(Option<Stats>, u64)> {
        let filter = self.filter.clone();
        let capacity = capacity.to_string();
        let rate = rate.map(|rate| rate.to_string());
        let mut begin = vec!["BF.REBUILD", &filter, "BEGIN", "CAPACITY", &capacity];
        begin.extend(rate.iter().flat_map(|rate| ["ERROR", rate]));
        for request in [&["MULTI"][..], &["BF.STATS", &filter], &begin] {
            accepted(self.call(request).await?)?;
        }
        let Frame::Array(replies) = accepted(self.call(&["EXEC"]).await?)? else {
            bail!(UNEXPECTED)
        };
        let [stats, token] = replies.try_into().map_err(|_| anyhow!(UNEXPECTED))?;
        let token = integer(&token)?;
        Ok((Stats::parse(stats)?, token))
    }

    /// Sends the batches to the rebuild that has this token or, without one, to the filter itself.
    pub async fn add(
        &mut self,
        token: Option<u64>,
        mut batches: Receiver<Batch>,
        progress: &ProgressBar,
    ) -> Result<Tally> {
        let filter = self.filter.clone();
        let token = token.map(|token| token.to_string());
        let command = match &token {
            Some(token) => ["BF.REBUILD", &filter, "ADD", token],
            None => ["BF.INSERT", &filter, "NOCREATE", "ITEMS"],
        };
        let mut tally = Tally::default();
        let mut in_flight = 0;
        let mut request = Reply::default();
        loop {
            let next = timeout(PING_INTERVAL, batches.recv()).await;
            let allowed = if let Ok(Some(_)) = next { BATCHES_IN_FLIGHT - 1 } else { 0 };
            while in_flight > allowed {
                tally.new += count_new(&patiently(self.client.receive()).await.context(LOST)?)?;
                in_flight -= 1;
            }
            match next {
                Ok(Some(batch)) => {
                    request.buffer.clear();
                    request.array(command.len() + batch.arguments);
                    command.iter().for_each(|word| request.bulk(word));
                    request.buffer.extend_from_slice(&batch.encoded);
                    patiently(self.client.write(&request.buffer)).await.context(LOST)?;
                    in_flight += 1;
                    tally.items += batch.items as u64;
                    progress.set_position(tally.items);
                }
                Ok(None) => return Ok(tally),
                Err(_silence) => drop(accepted(self.call(&["PING"]).await?)?),
            }
        }
    }

    pub async fn commit(&mut self, token: u64) -> Result<()> {
        let reply = self.end_rebuild("COMMIT", token).await;
        accepted(reply.context("the commit may or may not have taken effect")?).map(drop)
    }

    /// The token keeps this from ending a rebuild that has superseded ours.
    pub async fn abort(&mut self, token: u64) -> Result<()> {
        accepted(self.end_rebuild("ABORT", token).await?).map(drop)
    }

    async fn end_rebuild(&mut self, how: &str, token: u64) -> Result<Frame> {
        let filter = self.filter.clone();
        self.call(&["BF.REBUILD", &filter, how, &token.to_string()]).await
    }

    async fn call(&mut self, request: &[impl AsRef<[u8]>]) -> Result<Frame> {
        patiently(self.client.call(request)).await.context(LOST)
    }
}

const LOST: &str = "lost the connection to the server";
const UNEXPECTED: &str = "the server's reply is not one of Bloomgate's";

async fn patiently<T>(work: impl Future<Output = std::io::Result<T>>) -> Result<T> {
    let outcome = timeout(PATIENCE, work).await;
    Ok(outcome.map_err(|_| anyhow!("no answer in {} seconds", PATIENCE.as_secs()))??)
}

fn refusal(text: &str) -> anyhow::Error {
    anyhow!("the server refused: {text}")
}

fn accepted(reply: Frame) -> Result<Frame> {
    match reply {
        Frame::Error(text) => Err(refusal(&text)),
        reply => Ok(reply),
    }
}

fn integer(reply: &Frame) -> Result<u64> {
    match reply {
        Frame::Integer(number @ 0..) => Ok(*number as u64),
        Frame::Error(text) => Err(refusal(text)),
        _ => bail!(UNEXPECTED),
    }
}

/// `BF.INSERT` answers for each item, and reports a full filter inside its array.
fn count_new(reply: &Frame) -> Result<u64> {
    match reply {
        Frame::Array(answers) => answers.iter().map(integer).sum(),
        total => integer(total),
    }
}
