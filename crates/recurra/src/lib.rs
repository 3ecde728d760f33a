//! A fast engine for recurrent neural networks: RNN, LSTM, GRU and AUGRU.
