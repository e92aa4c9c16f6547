//! What this instance holds. Whether that is all there is, only `coverage` says.

use std::sync::Arc;

use tokio::sync::watch;

use crate::{
    gate::Gate,
    log::{Mirror, Recovery, Role},
};

#[derive(Clone)]
pub struct Holdings {
    pub gate: Arc<Gate>,
    /// The notes and the position, as of the gate.
    pub mirror: Arc<Mirror>,
    /// Lends out the store's rows.
    pub recovery: Arc<Recovery>,
    pub role: watch::Receiver<Role>,
}
