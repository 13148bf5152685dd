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
        self.change_under(py, |table, _| job(table))
    }

    /// [`change`](Self::change) for a `job` that needs the control itself.
    pub fn change_under<T: Send>(
        &self,
        py: Python<'_>,
        job: impl FnOnce(&mut Table, Control) -> pilum::Result<T> + Send,
    ) -> PyResult<T> {
        let (mut table, control) = self.parts();
        let began_at = table.version();
        let mut succeeded = false;
        let output = call::run_change(py, control, |control| {
            table = table.clone().with_control(control.clone());
            job(&mut table, control).inspect(|_| succeeded = true)
        });
        let mut state = self.state();
        // Another thread's change may have ended first, with a later version.
        if succeeded && state.table.version() == began_at || state.table.version() < table.version() {
            state.table = table.with_control(Control::new());
        }
        output
    }
}

#[pymethods]
impl Handle {
    #[getter]
    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let schema = self.state().table.schema().clone();
        export::schema(py, &schema)
    }

    /// The schema, for converting input. A transaction does not count it as read.
    #[getter]
    fn input_schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let schema = self.state().table.input_schema().clone();
        export::schema(py, &schema)
    }

    #[getter]
    fn version_id(&self) -> u128 {
        self.state().table.version_id()
    }

    #[getter]
    fn is_pinned(&self) -> bool {
        self.state().table.is_pinned()
    }

    fn unpin(&self) {
        let mut state = self.state();
        state.table = state.table.clone().unpinned();
    }

    #[getter]
    fn upkeep_failure(&self) -> Option<String> {
        self.state().table.upkeep_failure().map(str::to_owned)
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
    fn branch_name(&self) -> String {
        self.state().table.branch_name().into()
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
