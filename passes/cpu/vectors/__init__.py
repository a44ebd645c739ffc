"""The passes that let LLVM vectorise a loop which it would leave scalar."""
