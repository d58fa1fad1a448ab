//! How logs and checkpoints are packed: JSON Lines in one or more zstd frames.

use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use zstd::bulk::Compressor;
use zstd::stream::read::Decoder;

use crate::error::{Error, Result};
use crate::format::FORMAT;

/// How much text is buffered before it is compressed.
const FRAME_BYTES: usize = 1 << 20;
const LEVEL: i32 = 1;
/// Text that a small frame would otherwise have to spell out. It is part of format 2, and must never change. Frames
/// that were made without it read the same with it.
const DICTIONARY: &[u8] = include_bytes!("format/dictionary.txt");

pub(crate) fn compress(plain: &[u8]) -> Vec<u8> {
    thread_local! {
        // Making a context costs more than compressing a small batch.
        static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::new({
            let mut compressor = Compressor::with_dictionary(LEVEL, DICTIONARY).expect("any text is a dictionary");
            compressor.include_checksum(true).expect("zstd has checksums");
            compressor
        });
    }
    COMPRESSOR.with_borrow_mut(|compressor| compressor.compress(plain)).expect("the output has room for any input")
}

pub(crate) fn decompress(frames: &[u8]) -> Result<Vec<u8>> {
    let (mut decoder, mut plain) = (Decoder::with_dictionary(frames, DICTIONARY).map_err(Error::corrupt)?, Vec::new());
    decoder.read_to_end(&mut plain).map_err(Error::corrupt)?;
    Ok(plain)
}

#[derive(Default)]
pub(crate) struct LineWriter {
    text: Vec<u8>,
    frames: Vec<u8>,
    /// How much text the frames have.
    framed: usize,
}

impl LineWriter {
    /// Returns the line's length.
    pub(crate) fn push(&mut self, value: &impl Serialize) -> usize {
        let before = self.framed + self.text.len();
        serde_json::to_writer(&mut *self, value).expect("stored types are plain data");
        self.text.push(b'\n');
        self.framed + self.text.len() - before
    }

    pub(crate) fn finish(mut self) -> Vec<u8> {
        self.end_frame();
        self.frames
    }

    #[cold]
    fn end_frame(&mut self) {
        if !self.text.is_empty() {
            self.frames.extend(compress(&self.text));
            self.framed += self.text.len();
            self.text.clear();
        }
    }
}

impl Write for LineWriter {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.text.extend_from_slice(bytes);
        if self.text.len() >= FRAME_BYTES {
            self.end_frame();
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads one stored value after another with the same decompression context.
pub(crate) struct LineReader {
    context: zstd::zstd_safe::DCtx<'static>,
}

pub(crate) struct Lines<'a> {
    text: BufReader<Decoder<'a, &'a [u8]>>,
    line: Vec<u8>,
}

impl LineReader {
    pub(crate) fn new() -> Self {
        let mut context = zstd::zstd_safe::DCtx::create();
        context.load_dictionary(DICTIONARY).expect("any text is a dictionary");
        Self { context }
    }

    pub(crate) fn open<'a>(&'a mut self, format: i32, frames: &'a [u8]) -> Result<Lines<'a>> {
        // Today's stored types read every older format.
        if format > FORMAT {
            return Err(Error::NewerFormat { found: format });
        }
        self.context.reset(zstd::zstd_safe::ResetDirective::SessionOnly).map_err(Error::corrupt)?;
        let decoder = Decoder::with_context(frames, &mut self.context);
        Ok(Lines { text: BufReader::new(decoder), line: Vec::new() })
    }
}

impl Lines<'_> {
    pub(crate) fn read<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.line.clear();
        self.text.read_until(b'\n', &mut self.line).map_err(Error::corrupt)?;
        // Checking the whole line at once is faster than the parser's checking each string.
        serde_json::from_str(str::from_utf8(&self.line).map_err(Error::corrupt)?).map_err(Error::corrupt)
    }

    pub(crate) fn has_ended(&mut self) -> Result<bool> {
        Ok(self.text.fill_buf().map_err(Error::corrupt)?.is_empty())
    }

    /// Returns the line's length.
    pub(crate) fn skip(&mut self) -> Result<usize> {
        self.text.skip_until(b'\n').map_err(Error::corrupt)
    }

    /// Of the line that was last read.
    pub(crate) fn line_length(&self) -> usize {
        self.line.len()
    }
}

#[test]
fn the_dictionary_is_the_one_that_stored_frames_were_made_with() {
    assert_eq!(&blake3::hash(DICTIONARY).to_hex()[..16], "8a449f64e51edb8d");
}
