mod detection;
mod examination;
mod storage;
