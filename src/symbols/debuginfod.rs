//! Downloads debug files from the servers in `DEBUGINFOD_URLS`, on a thread of its own.

use super::debug_file::{DebugFile, supplement_link};
use super::elf::Elf;
use super::root::open_regular;
use crate::model::BuildId;
use anyhow::{Context, Result, ensure};
use lru::LruCache;
use rustix::fs::{FlockOperation, OFlags, flock};
use std::env;
use std::fs::{self, File};
use std::io;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Condvar, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

/// How long naming waits for downloads, in all. Later ones are used when they have arrived.
const PATIENCE: Duration = Duration::from_secs(2);
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// A server may first have to unpack the package that holds the file.
const SILENCE_LIMIT: Duration = Duration::from_secs(90);
const DOWNLOAD_LIMIT: Duration = Duration::from_secs(900);
/// How long a server that failed, or a file that none had, is not asked for.
const RETRY_AFTER: Duration = Duration::from_secs(600);
const MAX_FILE: u64 = 1 << 30;
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// The client that the environment asks for, if any.
pub static CLIENT: LazyLock<Option<Client>> = LazyLock::new(|| {
    let urls = env::var("DEBUGINFOD_URLS").ok().filter(|urls| !urls.trim().is_empty())?;
    cache_directory()
        .and_then(|cache| Client::start(&urls, cache))
        .inspect_err(|error| tracing::warn!("not using debuginfod: {error:#}"))
        .ok()
});

/// The one that gdb and elfutils use.
fn cache_directory() -> Result<PathBuf> {
    let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let caches = path("XDG_CACHE_HOME").or_else(|| Some(path("HOME")?.join(".cache")));
    let cache = path("DEBUGINFOD_CACHE_PATH").or_else(|| Some(caches?.join("debuginfod_client")));
    let remedy = "set DEBUGINFOD_CACHE_PATH to a writable directory";
    let cache = cache.context(remedy)?;
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {cache:?}; {remedy}"))?;
    Ok(cache)
}

/// The servers in `DEBUGINFOD_URLS`.
#[derive(Debug, Default, PartialEq)]
struct Servers<'a> {
    usable: Vec<&'a str>,
    /// Their files need a valid IMA signature. Unchecked, they must not reach the cache, which
    /// other clients trust.
    enforcing: Vec<&'a str>,
}

impl<'a> Servers<'a> {
    /// A policy holds for the servers up to the next. One that is not known is taken to be strict.
    fn parse(urls: &'a str) -> Self {
        let (mut servers, mut is_enforcing) = (Self::default(), false);
        for word in urls.split_whitespace() {
            if let Some(policy) = word.strip_prefix("ima:") {
                is_enforcing = policy != "ignore";
            } else if word.contains("://") {
                let list = if is_enforcing { &mut servers.enforcing } else { &mut servers.usable };
                list.push(word.trim_end_matches('/'));
            }
        }
        servers
    }
}

fn without_password(url: &str) -> &str {
    url.rsplit('@').next().unwrap_or_default()
}

/// Asks for debug files, and finds those that have arrived.
pub struct Client {
    cache: PathBuf,
    requests: SyncSender<BuildId>,
    shared: Arc<(Mutex<Progress>, Condvar)>,
}

struct Progress {
    /// When each request ended, or `None` while it runs.
    ended: LruCache<BuildId, Option<Instant>>,
    patience: Duration,
}

impl Client {
    fn start(urls: &str, cache: PathBuf) -> Result<Self> {
        let (requests, queue) = mpsc::sync_channel::<BuildId>(REMEMBERED.get());
        let progress = Progress { ended: LruCache::sparse(REMEMBERED), patience: PATIENCE };
        let shared = Arc::new((Mutex::new(progress), Condvar::new()));
        let client = Self { cache: cache.clone(), requests, shared: shared.clone() };
        let Servers { usable, enforcing } = Servers::parse(urls);
        for server in enforcing {
            tracing::warn!(
                "not asking the debuginfod server {}: offcpud cannot check signatures, as \
                 ima:enforcing demands; fill the cache with debuginfod-find, or put ima:ignore \
                 before it in DEBUGINFOD_URLS",
                without_password(server)
            );
        }
        let servers = usable.into_iter().map(|url| (url.to_owned(), None)).collect();
        std::thread::Builder::new().name("debuginfod".into()).spawn(move || {
            let mut downloader = Downloader { agent: agent(), servers, cache };
            for id in queue {
                if let Some((_, id)) = downloader.get(&id).and_then(|elf| supplement_link(&elf)) {
                    downloader.get(&id);
                }
                let mut progress = shared.0.lock().unwrap_or_else(PoisonError::into_inner);
                progress.ended.put(id, Some(Instant::now()));
                shared.1.notify_all();
            }
        })?;
        Ok(client)
    }

    /// The debug file, if it is in the cache or arrives while there is patience left.
    pub fn find(&self, id: &BuildId) -> Option<DebugFile> {
        self.in_cache(id).or_else(|| {
            self.request(id)?;
            self.in_cache(id)
        })
    }

    /// Whether the file is still being asked for.
    pub fn is_pending(&self, id: &BuildId) -> bool {
        self.shared.0.lock().is_ok_and(|progress| progress.ended.peek(id) == Some(&None))
    }

    /// The debug file, if all its parts have arrived.
    pub fn in_cache(&self, id: &BuildId) -> Option<DebugFile> {
        let elf = cached(&self.cache, id)?;
        let supplement = match supplement_link(&elf) {
            Some((_, id)) => Some(cached(&self.cache, &id)?),
            None => None,
        };
        Some(DebugFile::new(elf, supplement))
    }

    fn request(&self, id: &BuildId) -> Option<()> {
        let mut progress = self.shared.0.lock().ok()?;
        let is_due = |ended: &Option<Instant>| ended.is_some_and(|at| at.elapsed() > RETRY_AFTER);
        if progress.ended.get(id).is_none_or(is_due) {
            self.requests.try_send(id.clone()).ok()?;
            progress.ended.put(id.clone(), None);
        }
        let (start, patience) = (Instant::now(), progress.patience);
        let is_pending = |progress: &mut Progress| progress.ended.peek(id) == Some(&None);
        let (mut progress, wait) =
            self.shared.1.wait_timeout_while(progress, patience, is_pending).ok()?;
        progress.patience = if wait.timed_out() {
            Duration::ZERO
        } else {
            patience.saturating_sub(start.elapsed())
        };
        if wait.timed_out() && !patience.is_zero() {
            tracing::warn!("not waiting for debuginfod; its files are used once they have arrived");
        }
        Some(())
    }
}

struct Downloader {
    agent: ureq::Agent,
    /// Each with the time at which it last failed.
    servers: Vec<(String, Option<Instant>)>,
    cache: PathBuf,
}

impl Downloader {
    fn get(&mut self, id: &BuildId) -> Option<Elf> {
        let Self { agent, servers, cache } = self;
        let mut alive = servers
            .iter_mut()
            .filter(|(_, failed)| failed.is_none_or(|at| at.elapsed() > RETRY_AFTER));
        cached(cache, id).or_else(|| {
            alive.find_map(|(server, failed)| {
                let shown = without_password(server);
                match agent.get(format!("{server}/buildid/{id}/debuginfo")).call() {
                    Ok(mut response) => {
                        let body = response.body_mut().with_config().limit(MAX_FILE).reader();
                        if let Err(error) = store(cache, id, body) {
                            tracing::warn!(
                                "cannot download debug file {id} from {shown}: {error:#}"
                            );
                        }
                    }
                    Err(ureq::Error::StatusCode(400..500)) => {}
                    Err(error) => {
                        tracing::warn!("passing over the debuginfod server {shown}: {error}");
                        *failed = Some(Instant::now());
                    }
                }
                cached(cache, id)
            })
        })
    }
}

fn agent() -> ureq::Agent {
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned());
    #[expect(deprecated, reason = "aws-lc adds post-quantum key exchange, and minutes to a build")]
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into())
        .root_certs(RootCerts::from(roots));
    ureq::Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("offcpud/", env!("CARGO_PKG_VERSION")))
        .timeout_connect(Some(CONNECT_LIMIT))
        .timeout_per_read(Some(SILENCE_LIMIT))
        .timeout_global(Some(DOWNLOAD_LIMIT))
        .build()
        .new_agent()
}

fn path_in(cache: &Path, id: &BuildId) -> PathBuf {
    cache.join(id.to_string()).join("debuginfo")
}

fn cached(cache: &Path, id: &BuildId) -> Option<Elf> {
    Elf::parse(open_regular(path_in(cache, id))?).filter(|elf| elf.build_id.as_ref() == Some(id))
}

/// Only a whole file of the right build id gets its final name.
fn store(cache: &Path, id: &BuildId, mut body: impl io::Read) -> Result<()> {
    let path = path_in(cache, id);
    fs::create_dir_all(cache.join(id.to_string()))?;
    // One name, so that the next attempt replaces what an interrupted one left.
    let partial = path.with_extension("offcpud");
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::open(&partial, flags, 0o644.into())?);
    flock(&file, FlockOperation::NonBlockingLockExclusive).context("another offcpud is at it")?;
    let mut fill = || {
        file.set_len(0)?;
        io::copy(&mut body, &mut file)?;
        let found = Elf::parse(file.try_clone()?).and_then(|elf| elf.build_id);
        ensure!(found.as_ref() == Some(id), "the server sent another file");
        Ok(fs::rename(&partial, &path)?)
    };
    fill().inspect_err(|_| drop(fs::remove_file(&partial)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_policy_holds_until_the_next(
            groups in prop::collection::vec(
                ("ima:(ignore|enforcing|later)", prop::collection::vec("https://[a-z]{1,3}", 0..3)),
                0..5,
            ),
        ) {
            let mut urls = "https://first/".to_owned();
            let mut expected = Servers { usable: vec!["https://first"], enforcing: Vec::new() };
            for (policy, servers) in &groups {
                urls += &format!(" {policy} {}", servers.join("  "));
                let ignores = policy == "ima:ignore";
                let list = if ignores { &mut expected.usable } else { &mut expected.enforcing };
                list.extend(servers.iter().map(String::as_str));
            }
            prop_assert_eq!(Servers::parse(&urls), expected);
        }
    }
}
