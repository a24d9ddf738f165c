//! Puts interpreted frames in their places among the native ones.

use super::aging::Aging;
use crate::model::{Frame, Language, Symbol};
use crate::runtime::{Code, CodeId};
use std::sync::Arc;

#[derive(Default)]
pub struct Interpreted {
    codes: Aging<CodeId, (Language, Box<dyn Code>)>,
    /// One function has several ids, such as in forked processes, and one line many positions.
    frames: Aging<Frame, Arc<Frame>>,
}

impl Interpreted {
    pub fn define(&mut self, id: CodeId, language: Language, code: Box<dyn Code>) {
        self.codes.insert(id, (language, code));
    }

    fn frame(&mut self, code: CodeId, position: i32) -> Option<Arc<Frame>> {
        let (language, symbols) = match self.codes.get(&code) {
            Some((language, code)) => (language.clone(), code.symbols(position)),
            None => (
                Language("?".into()),
                vec![Symbol { name: "[unknown]".into(), file: None, line: None }],
            ),
        };
        let frame = (!symbols.is_empty()).then(|| Frame::interpreted(language, symbols.into()))?;
        Some(self.frames.get_or(frame.clone(), || Arc::new(frame)).clone())
    }

    /// Each interpreted frame goes just inside the native frame that it names.
    pub fn weave(
        &mut self,
        native: Vec<Arc<Frame>>,
        interpreted: &[(usize, CodeId, i32)],
    ) -> Vec<Arc<Frame>> {
        if interpreted.is_empty() {
            return native;
        }
        let mut woven = Vec::with_capacity(native.len() + interpreted.len());
        let has = |function: &str| {
            native.iter().flat_map(|frame| &*frame.symbols).any(|it| &*it.name == function)
        };
        let mut native = native.iter().cloned().enumerate().peekable();
        for &(runner, code, position) in interpreted {
            if !self.codes.get(&code).and_then(|(_, code)| code.only_with()).is_none_or(has) {
                continue;
            }
            while let Some((_, frame)) = native.next_if(|&(index, _)| index < runner) {
                woven.push(frame);
            }
            woven.extend(self.frame(code, position));
        }
        woven.extend(native.map(|(_, frame)| frame));
        woven
    }

    /// Marks a drain.
    pub fn sweep(&mut self) {
        self.codes.sweep();
        self.frames.sweep();
    }
}
