// Rust's standard library takes its random numbers from bcryptprimitives.dll, which the Wine of Debian 12 lacks.
#include <windows.h>
#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *bytes, SIZE_T length) { return RtlGenRandom(bytes, (ULONG)length); }
