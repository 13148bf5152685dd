//! Sorted runs in temporary files, and their merge.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Seek, Write};

use super::Sink;
use crate::base::{Control, Result};
use crate::runtime::Context;

const BUFFER_BYTES: usize = 1 << 16;
/// A run is a series of words. One with this bit is the length of a key that follows; any other is a row.
const KEY_MARK: u64 = 1 << 63;

pub(super) struct RunWriter(BufWriter<File>);

impl Sink for RunWriter {
    #[inline]
    fn key(&mut self, key: &[u8]) -> Result<()> {
        self.row(KEY_MARK | key.len() as u64)?;
        Ok(self.0.write_all(key)?)
    }

    #[inline]
    fn row(&mut self, row: u64) -> Result<()> {
        Ok(self.0.write_all(&row.to_le_bytes())?)
    }
}

/// Sorted entries, read once from the start.
pub(super) struct SpilledRun(BufReader<File>);

impl SpilledRun {
    pub(super) fn write(context: &Context, fill: impl FnOnce(&mut RunWriter) -> Result<()>) -> Result<Self> {
        let mut writer = RunWriter(BufWriter::with_capacity(BUFFER_BYTES, context.spill_file()?));
        fill(&mut writer)?;
        let mut file = writer.0.into_inner().map_err(|error| error.into_error())?;
        file.rewind()?;
        Ok(Self(BufReader::with_capacity(BUFFER_BYTES, file)))
    }

    /// Passes rows to `sink` up to the next key, which it puts in `key`. False at the end of the run.
    fn copy_rows(&mut self, sink: &mut impl Sink, key: &mut Vec<u8>) -> Result<bool> {
        while !self.0.fill_buf()?.is_empty() {
            let mut word = [0; 8];
            self.0.read_exact(&mut word)?;
            let word = u64::from_le_bytes(word);
            if word >= KEY_MARK {
                key.resize((word - KEY_MARK) as usize, 0);
                self.0.read_exact(key)?;
                return Ok(true);
            }
            sink.row(word)?;
        }
        Ok(false)
    }
}

/// Merges `runs`, which hold ascending stretches of rows, into `sink`.
pub(super) fn merge(mut runs: Vec<SpilledRun>, sink: &mut impl Sink, control: &Control) -> Result<()> {
    let mut heads = BinaryHeap::new();
    for (at, run) in runs.iter_mut().enumerate() {
        let mut key = Vec::new();
        if run.copy_rows(sink, &mut key)? {
            heads.push(Reverse((key, at)));
        }
    }
    let mut previous = None::<Vec<u8>>;
    while let Some(Reverse((mut key, at))) = heads.pop() {
        if previous.as_ref() != Some(&key) {
            control.check()?;
            sink.key(&key)?;
            previous.get_or_insert_default().clone_from(&key);
        }
        if runs[at].copy_rows(sink, &mut key)? {
            heads.push(Reverse((key, at)));
        }
    }
    Ok(())
}
