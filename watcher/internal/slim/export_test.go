package slim

var Decode = (*Decoder).decode
