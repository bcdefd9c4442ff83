//! TLS, with the authorities that the settings name.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::agent::settings::push::Url;
use crate::agent::settings::refuse;
use crate::model::error::{Error, Result};
use crate::model::text;
use crate::serve::net::unblocked;

/// A system's whole bundle is about 200 KiB.
const MAX_CA_BYTES: u64 = 4 << 20;

pub(super) struct Tls {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl Tls {
    /// The provider is ours alone: the process's default is the host's to choose.
    pub(super) fn new(url: &Url, ca_file: Option<&Path>) -> Result<Self> {
        let name = ServerName::try_from(url.name().to_owned())
            .map_err(|_| refuse("PYROSCOPE_URL", "***", "expected a host that a certificate can name"))?;
        let roots = match ca_file {
            None => RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.to_vec() },
            Some(path) => read_roots(path).map_err(|error| {
                let accepted = format!("{error}; expected a PEM file with the certificates of authorities");
                refuse("PYROSCOPE_CA_FILE", &path.to_string_lossy(), accepted)
            })?,
        };
        // `ring` lacks only post-quantum key exchange, for which every host would have to build AWS-LC.
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::Failed(format!("cannot set up TLS: {error}")))?;
        Ok(Self { config: Arc::new(config.with_root_certificates(roots).with_no_client_auth()), name })
    }

    pub(super) async fn handshake<T: Read + Write>(
        &self,
        mut stream: T,
    ) -> io::Result<StreamOwned<ClientConnection, T>> {
        let mut session =
            ClientConnection::new(Arc::clone(&self.config), self.name.clone()).map_err(io::Error::other)?;
        // With a full buffer rustls would write 0 bytes, which hyper takes for a closed connection.
        session.set_buffer_limit(None);
        while session.is_handshaking() {
            unblocked(|| session.complete_io(&mut stream)).await?;
        }
        Ok(StreamOwned::new(session, stream))
    }
}

fn read_roots(path: &Path) -> io::Result<RootCertStore> {
    // Opening a pipe would block the host's start.
    if fs::metadata(path).map(|file| !file.is_file() || file.len() > MAX_CA_BYTES)? {
        return Err(io::Error::other(format!("it is not a file of up to {}", text::bytes(MAX_CA_BYTES))));
    }
    let (mut pem, mut roots) = (Vec::new(), RootCertStore::empty());
    File::open(path)?.take(MAX_CA_BYTES).read_to_end(&mut pem)?;
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).map_while(Result::ok));
    if roots.is_empty() { Err(io::Error::other("it holds no certificate")) } else { Ok(roots) }
}
