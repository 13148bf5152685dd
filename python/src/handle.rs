//! The native half of `pilum.Table`. Its verbs are functions in the other modules, with the handle first.

use std::sync::{Mutex, MutexGuard, PoisonError};

use pilum::{Control, Table};
use pyo3::prelude::*;

use crate::profile::Profile;
use crate::{call, export};

/// A table at one version, which a change moves.
#[pyclass(frozen, module = "pilum._pilum")]
pub(crate) struct Handle {
    /// Locked only under the GIL and never across a call, so a fork never finds it locked.
    state: Mutex<State>,
}

#[derive(Clone)]
struct State {
    table: Table,
    profile: Option<pilum::Profile>,
}

impl From<Table> for Handle {
    fn from(table: Table) -> Self {
        Self { state: Mutex::new(State { table: table.with_control(Control::new()), profile: None }) }
    }
}

impl Handle {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The table as it is now, and the control that feeds the handle's profile.
    pub fn parts(&self) -> (Table, Control) {
        let state = self.state();
        let control =
            state.profile.as_ref().map_or_else(Control::new, |profile| Control::new().profile(profile));
        (state.table.clone(), control)
    }

    /// Runs a `job` that leaves the handle where it is.
    pub fn read<T: Send>(
        &self,
        py: Python<'_>,
        job: impl FnOnce(Table, Control) -> pilum::Result<T> + Send,
    ) -> PyResult<T> {
        let (table, control) = self.parts();
        call::run(py, control, |control| job(table, control))
    }

    /// Runs a `job` whose progress and cancelling go through the table, and moves to where that ends.
    pub fn change<T: Send>(
        &self,
        py: Python<'_>,
        job: impl FnOnce(&mut Table) -> pilum::Result<T> + Send,
    ) -> PyResult<T> {
        let began_at = self.version();
        let (output, table) = self.read(py, |table, control| {
            let mut table = table.with_control(control);
            Ok((job(&mut table)?, table.with_control(Control::new())))
        })?;
        let mut state = self.state();
        // Another thread's change may have ended first, with a later version.
        if state.table.version() == began_at || state.table.version() < table.version() {
            state.table = table;
        }
        Ok(output)
    }
}

#[pymethods]
impl Handle {
    #[getter]
    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let schema = self.state().table.schema().clone();
        export::schema(py, &schema)
    }

    #[getter]
    fn version(&self) -> u64 {
        self.state().table.version()
    }

    #[getter]
    fn location(&self) -> String {
        self.state().table.location()
    }

    #[getter]
    fn rows(&self) -> u64 {
        self.state().table.len()
    }

    /// A handle on the same version and profile that does not move with this one.
    fn copy(&self) -> Self {
        Self { state: Mutex::new(self.state().clone()) }
    }

    /// Sends the figures of later calls to `profile`, and returns the one that had them.
    fn swap_profile(&self, profile: Option<&Profile>) -> Option<Profile> {
        std::mem::replace(&mut self.state().profile, profile.map(|profile| profile.0.clone())).map(Profile)
    }
}
